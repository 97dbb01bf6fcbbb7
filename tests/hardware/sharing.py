"""Lets several jobs use one machine's cores and its card at once."""

import contextlib
import queue
import threading
from concurrent.futures import ThreadPoolExecutor

from oracle.client import Oracle


class Oracles:
    """Servers that jobs borrow."""

    def __init__(self, count, scratch, **options):
        self.threads = ThreadPoolExecutor(count)
        self.all = [
            self.threads.submit(Oracle, scratch / f"server-{number}", **options)
            for number in range(count)
        ]
        self.idle = queue.SimpleQueue()
        for starting in self.all:
            self.idle.put(starting)

    @property
    def releases(self):
        return self.all[0].result().releases

    def run(self, *arguments, **options):
        oracle = self.idle.get()
        try:
            return oracle.result().run(*arguments, **options)
        finally:
            self.idle.put(oracle)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.threads.shutdown(cancel_futures=True)
        for oracle in self.all:
            oracle.result().server.kill()


class Room:
    """The card's memory, which a job books before it starts."""

    def __init__(self, capacity):
        self.capacity = self.free = capacity
        self.changed = threading.Condition()

    @contextlib.contextmanager
    def booked(self, size):
        with self.changed:
            self.changed.wait_for(lambda: size <= self.free)
            self.free -= size
        try:
            yield
        finally:
            with self.changed:
                self.free += size
                self.changed.notify_all()
