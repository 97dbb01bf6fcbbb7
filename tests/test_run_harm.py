"""A dry run leaves the user's files, processes, model cache, Hub account and trackers alone."""

import contextlib
import ctypes
import os
import signal
import socket
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import dry
from dry import SCRIPTS

FILE_WORK = SCRIPTS / "file_work.py"


def fingerprint(folder):
    def describe(path):
        status = path.lstat()
        content = path.read_bytes() if path.is_file() and status.st_size < 1 << 24 else None
        # Any change of an owner, a time, a flag or an extended attribute moves ctime.
        return status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, content

    return {path: describe(path) for path in folder.rglob("*")}


def make_users_files(folder):
    for name in ("a/a", "a/b", "b/a/a", "b/c", "c"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    (folder / "d").symlink_to("b/a")
    return folder


@pytest.mark.parametrize("seed", range(30))
def test_random_file_work_reads_as_if_real_and_changes_nothing(tmp_path, seed):
    guarded, real = make_users_files(tmp_path / "guarded"), make_users_files(tmp_path / "real")
    before = fingerprint(guarded)
    seen = dry.run(guarded, "--gpu t4", f"python {FILE_WORK} {seed}")
    assert seen.stdout == subprocess.check_output(
        [sys.executable, FILE_WORK, str(seed)], cwd=real, text=True
    )
    assert fingerprint(guarded) == before
    assert len(seen.stdout.splitlines()) > 100


def test_other_programs_are_guarded_too(tmp_path):
    before = fingerprint(make_users_files(tmp_path))
    line = "rm -r a; mv b moved; echo new > c; cp -a moved copy;"
    line += " sed -i s/new/newer/ c; cat c; ls . copy"
    done = dry.run(tmp_path, "--gpu t4", f"sh -ec '{line}'")
    assert done.stdout.split() == ["newer", ".:", "c", "copy", "d", "moved", "copy:", "a", "c"]
    assert fingerprint(tmp_path) == before


def test_no_route_to_a_files_attributes_changes_the_real_one(tmp_path):
    changes = """
        import contextlib, ctypes, errno, fcntl, os, struct, subprocess, tempfile
        libc = ctypes.CDLL(None)
        AT_EMPTY_PATH, SET_FLAGS, NO_DUMP = 0x1000, 0x40086602, 0x40
        for name in ("c", "a"):
            file, link = os.open(name, os.O_RDONLY), os.path.join(tempfile.mkdtemp(), "link")
            os.symlink(os.path.abspath(name), link)
            for route in (file, f"/proc/self/fd/{file}", f"/dev/fd/{file}", link,
                          f"/proc/self/cwd/{name}", name):
                os.chmod(route, 0o751)
                os.chown(route, os.getuid(), os.getgid())
                os.utime(route, (1, 2))
                try:
                    os.setxattr(route, "user.note", b"x")
                    os.removexattr(route, "user.note")
                except OSError as error:
                    assert error.errno == errno.ENOTSUP
            assert libc.fchownat(file, b"", -1, os.getgid(), AT_EMPTY_PATH) == 0
            assert libc.futimes(file, None) == libc.futimesat(file, None, None) == 0
            assert libc.futimesat(-100, name.encode(), None) == 0
            fcntl.ioctl(file, SET_FLAGS, struct.pack("l", NO_DUMP))
        subprocess.check_call("chmod 700 /dev/stdin <a/a && touch - 1<a/b", shell=True)

        with open("b/c") as gone:
            os.remove("b/c")
            os.fchmod(gone.fileno(), 0o600)
        with tempfile.TemporaryFile() as own:
            os.fchmod(own.fileno(), 0o640)
            print(oct(os.fstat(own.fileno()).st_mode), oct(os.stat("c").st_mode))
    """
    command = dry.script(make_users_files(tmp_path), changes)
    before = fingerprint(tmp_path)
    done = dry.run(tmp_path, "--gpu t4", command)
    assert done.stdout == "0o100640 0o100751\n", done.stderr
    assert fingerprint(tmp_path) == before


def test_a_terminal_keeps_its_mode(tmp_path):
    with contextlib.ExitStack() as ends:
        _, terminal = (ends.enter_context(open(end, "rb")) for end in os.openpty())
        name = os.ttyname(terminal.fileno())
        before = os.stat(name).st_mode
        done = dry.run(tmp_path, "--gpu t4", f"sh -c 'chmod 777 {name} && echo done'")
        assert (done.stdout, os.stat(name).st_mode) == ("done\n", before)


@pytest.fixture
def sleeper():
    """One of the user's other processes, alone in its group. No test signals any other."""
    with subprocess.Popen(["sleep", "600"], process_group=0) as process:
        yield process
        # It would report the first deadly signal that it got.
        process.send_signal(signal.SIGUSR2)
        assert process.wait(60) == -signal.SIGUSR2


def test_signals_reach_the_scripts_own_processes_and_no_other(tmp_path, sleeper):
    signals = """
        import ctypes, os, shutil, subprocess, sys
        libc, other = ctypes.CDLL(None), int(sys.argv[1])

        def pkill(pid):
            print(pid, file=open("pid", "w"))
            return subprocess.call(["pkill", "-F", "pid"])

        senders = [
            lambda pid: os.kill(pid, 15),
            lambda pid: os.killpg(pid, 15),
            lambda pid: os.kill(-pid, 15),
            lambda pid: libc.sigqueue(pid, 15, None),
            lambda pid: libc.tgkill(pid, pid, 15),
            lambda pid: subprocess.call(f"kill {pid}", shell=True),
        ]
        if shutil.which("pkill"):
            senders.append(pkill)
        if hasattr(libc, "pidfd_send_signal"):
            senders.append(lambda pid: libc.pidfd_send_signal(os.pidfd_open(pid), 15, None, 0))
        for send in senders:
            own = subprocess.Popen(["sleep", "600"], process_group=0)
            outcome = send(other) or 0, send(own.pid) or 0, own.wait(60)
            assert outcome == (0, 0, -15), (senders.index(send), outcome)

        os.kill(other, 0)
        joined = subprocess.Popen(["sleep", "600"], process_group=other)
        os.killpg(other, 15)
        assert joined.wait(60) == -15

        orphan = subprocess.Popen("setsid sleep 600 & echo $!", shell=True, stdout=subprocess.PIPE)
        pid = int(orphan.stdout.readline())
        orphan.wait()
        os.kill(pid, 15)
        orphan.stdout.read()  # until it has ended
        sys.exit("done")
    """
    done = dry.run(tmp_path, "--gpu t4", f"{dry.script(tmp_path, signals)} {sleeper.pid}")
    assert done.stderr.startswith("done\n"), done.stderr
    assert "Signals to other processes were dropped: sleep." in " ".join(done.stderr.split())


def test_the_kernel_refuses_a_signal_that_goes_round_libc(tmp_path, sleeper):
    if ctypes.CDLL(None).syscall(444, 0, 0, 1) < 6:  # landlock_create_ruleset's version
        pytest.skip("this kernel's Landlock does not cover signals")
    done = dry.run(tmp_path, "--gpu t4", f"env -i /bin/sh -c 'kill {sleeper.pid}'")
    assert "not permitted" in done.stderr


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


def test_a_job_of_the_shell_that_became_dryfit_outlives_the_run(tmp_path):
    line = 'sleep 600 >/dev/null 2>&1 & echo $!; exec "$@"'
    command = ["sh", "-c", line, "sh", *dry.command_for("--gpu t4", "true")]
    pid = int(subprocess.run(command, capture_output=True).stdout)
    assert not has_ended(pid)
    os.kill(pid, signal.SIGKILL)


def test_the_run_ends_when_dryfit_is_killed(tmp_path):
    command = dry.command_for("--gpu t4", "sh -c 'setsid sleep 600 & echo started; wait'")
    variables = dry.environment(tmp_path, TMPDIR=str(tmp_path))
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE) as dryfit:
        assert dryfit.stdout.readline() == b"started\n"
        dryfit.kill()
        dryfit.communicate(timeout=60)  # every process of the run holds the pipe


def test_the_kernel_refuses_a_write_that_goes_round_libc(tmp_path):
    raw = """
        import ctypes, os, platform
        libc = ctypes.CDLL(None, use_errno=True)
        print(libc.syscall(444, 0, 0, 1) > 0)  # landlock_create_ruleset's version
        unlinkat = {"x86_64": 263, "aarch64": 35}[platform.machine()]
        libc.syscall(unlinkat, -100, b"c", 0)
    """
    done = dry.run(make_users_files(tmp_path), "--gpu t4", dry.script(tmp_path, raw))
    if done.stdout.startswith("False"):
        pytest.skip("this kernel lacks Landlock")
    assert done.stdout.startswith("True")
    assert (tmp_path / "c").read_text() == "c"


@pytest.mark.slow
def test_a_real_checkpoint_survives_rotation_saving_and_pushing(tmp_path, mock_hub):
    import transformers

    import hollow

    config = transformers.LlamaConfig(
        num_hidden_layers=1, hidden_size=64, intermediate_size=64, num_attention_heads=2
    )
    for folder in ("out", "out/checkpoint-1"):
        transformers.LlamaForCausalLM(config).save_pretrained(tmp_path / folder)
    mock_hub.models["acme/base"] = hollow.write_model(
        tmp_path / "base", config.to_dict() | {"architectures": ["LlamaForCausalLM"]}
    )
    before = fingerprint(tmp_path)

    options = "--output_dir out --max_steps 3 --save_steps 1 --save_total_limit 1"
    options += " --push_to_hub --hub_model_id acme/mine --report_to wandb"
    variables = mock_hub.variables | {
        "HF_TOKEN": "hf_madeUp",
        "WANDB_BASE_URL": mock_hub.url,
        "WANDB_MODE": "online",
    }
    result = dry.report(
        tmp_path,
        "--gpu t4",
        f"python {SCRIPTS}/trainer.py --model acme/base {options}",
        **variables,
    )
    assert result["run"]["saving"]
    assert "Uploads were dropped: Weights & Biases, the Hub." in result["warnings"]
    assert fingerprint(tmp_path) == before  # which holds the model cache too
    assert set(mock_hub.methods) == {"GET", "HEAD"}


def test_only_requests_that_read_get_out(tmp_path, mock_hub):
    requests = """
        import socket, sys, urllib.request, pytest, requests
        url = sys.argv[1]
        assert requests.post(url, json={"loss": 0}).ok and requests.get(url).status_code == 404
        assert urllib.request.urlopen(url, b"loss").read() == b"{}"
        with pytest.raises(OSError, match="unreachable"):
            socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])))
        print("done")
    """
    done = dry.run(tmp_path, "--gpu t4", f"{dry.script(tmp_path, requests)} {mock_hub.url}")
    assert done.stdout == "done\n", done.stderr
    assert mock_hub.methods == ["GET"]


class _Slow(BaseHTTPRequestHandler):
    """Keeps connections open, and holds a GET of /slow until one of /release."""

    protocol_version = "HTTP/1.1"

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append(f"{self.command} {self.path}")
        if self.path == "/slow":
            self.server.holding.release()
            self.server.released.acquire(timeout=60)
        elif self.path == "/await":
            self.server.holding.acquire(timeout=60)
        elif self.path == "/release":
            self.server.released.release()
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass

    do_GET = do_POST = answer


@pytest.fixture
def slow_server():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Slow) as server:
        server.seen = []
        server.holding, server.released = threading.Semaphore(0), threading.Semaphore(0)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_nothing_gets_out_beside_a_read(tmp_path, slow_server):
    beside = """
        import asyncio, http.client, logging, os, socket, sys, threading
        import aiohttp, httpx, pytest, requests, urllib3
        address = ("127.0.0.1", int(sys.argv[1]))
        url = "http://%s:%d" % address
        refused = lambda: pytest.raises(OSError, match="unreachable")

        async def try_to_write():
            with refused():
                socket.create_connection(address)
            with refused():
                await asyncio.open_connection(*address)
            with refused():
                http.client.HTTPConnection(*address).request("POST", "/raw")
            async with httpx.AsyncClient(verify=False) as client:
                assert (await client.post(url + "/async")).json() == {}
            if (child := os.fork()) == 0:
                os._exit(socket.socket().connect_ex(address) == 0)
            assert os.waitpid(child, 0)[1] == 0

        async def during(read):
            reading = asyncio.ensure_future(read)
            async with httpx.AsyncClient(verify=False) as client:
                await client.get(url + "/await")
                await try_to_write()
                await client.get(url + "/release")
            await reading

        async def main():
            await during(asyncio.to_thread(requests.get, url + "/slow"))
            async with aiohttp.ClientSession() as session:
                await during(session.get(url + "/slow"))
                with pytest.raises(aiohttp.ClientConnectionError):
                    await session.ws_connect(url + "/socket")

        asyncio.run(main())

        pool = urllib3.HTTPConnectionPool(*address)
        pool.request("GET", "/first")
        with refused():
            pool._get_conn().request("POST", "/on-an-open-connection")
        pool.request("POST", "/log?from=/api/models/a/paths-info/main")
        pool.request("POST", "/api/models/a/b/paths-info/main")
        print("done")
    """
    done = dry.run(
        tmp_path, "--gpu t4", f"{dry.script(tmp_path, beside)} {slow_server.server_port}"
    )
    assert done.stdout == "done\n", done.stderr
    reads = {f"GET /{path}" for path in ("slow", "await", "release", "first")}
    assert set(slow_server.seen) == reads | {"POST /api/models/a/b/paths-info/main"}


def test_no_datagram_gets_out(tmp_path):
    datagrams = """
        import socket, sys
        sender, address = socket.socket(type=socket.SOCK_DGRAM), ("127.0.0.1", int(sys.argv[1]))
        print(sender.sendto(b"loss", address), sender.sendmsg([b"lo", b"ss"], [], 0, address))
    """
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("127.0.0.1", 0))
        command = f"{dry.script(tmp_path, datagrams)} {server.getsockname()[1]}"
        assert dry.run(tmp_path, "--gpu t4", command).stdout == "4 4\n"
        with pytest.raises(BlockingIOError):
            server.recv(4, socket.MSG_DONTWAIT)


def test_a_real_driver_and_its_devices_are_left_alone(tmp_path):
    source = "void _exit(int); __attribute__((constructor)) void loaded(void) { _exit(9); }"
    for name in ("libcuda.so.1", "libnvidia-ml.so.1"):
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / name]
        subprocess.run(command, input=source, text=True, check=True)
    script = """
        import ctypes, pytest
        assert ctypes.CDLL("libcuda.so.1").cuInit(0) == 0
        assert ctypes.CDLL("libnvidia-ml.so.1").nvmlInit_v2() == 0
        with pytest.raises(PermissionError):
            open("/dev/nvidiactl")
        print("done")
    """
    done = dry.run(
        tmp_path, "--gpu t4", dry.script(tmp_path, script), LD_LIBRARY_PATH=str(tmp_path)
    )
    assert done.stdout == "done\n", done.stderr
