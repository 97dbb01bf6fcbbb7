"""What a case did, as words: `+0:2M +1:4M -0 result:fp32[1024,1024]* backward ...`."""

import difflib
import itertools

from operators.cases import dense_strides

SMALL = 1 << 20
RAISES = "raises"


def describe(dtype, shape, strides, needs_grad=False):
    """Strides are shown unless they are contiguous, and never where they cannot matter."""

    def shown(steps):
        return ",".join(
            str(step) if size > 1 else "_" for size, step in zip(shape, steps, strict=True)
        )

    usual = 0 in shape or shown(strides) == shown(dense_strides(shape, range(len(shape))))
    layout = "" if usual else f"/{shown(strides)}"
    return f"{dtype}[{','.join(map(str, shape))}]{layout}{'*' * needs_grad}"


def size_text(size):
    unit, shift = next(u for u in (("M", 20), ("K", 10), ("", 0)) if size % (1 << u[1]) == 0)
    return f"{size >> shift}{unit}"


class Outcome:
    def __init__(self):
        self.words = []
        self.labels = {}  # of words, where their source knows what made a tensor
        self._births = itertools.count()
        self._ordinals = {}

    def add_events(self, events):
        """Each is (is_alloc, identity, bytes, label). Frees between two allocations commute."""
        large = (event for event in events if event[2] > SMALL)
        for is_alloc, run in itertools.groupby(large, lambda event: event[0]):
            if not is_alloc:
                self.words += [f"-{n}" for n in sorted(self._ordinals[event[1]] for event in run)]
                continue
            for _, identity, size, label in run:
                self._ordinals[identity] = next(self._births)
                self.words.append(f"+{self._ordinals[identity]}:{size_text(size)}")
                self.labels[self.words[-1]] = label

    def add_gradient(self, place, described):
        self.words.append(f"grad{place}:{described}")

    def __str__(self):
        return " ".join(self.words)


def agree(ours, theirs):
    return str(ours) == theirs or (str(ours).startswith(RAISES) and theirs.startswith(RAISES))


def difference(ours, theirs):
    """Both outcomes, with « before the first word that differs."""
    mine, other = ours.words, theirs.split()
    changes = difflib.SequenceMatcher(None, mine, other, autojunk=False).get_opcodes()
    place = next(change[1] for change in changes if change[0] != "equal")
    labelled = [f"{word}({ours.labels[word]})" if word in ours.labels else word for word in mine]

    def line(words):
        return " ".join([*words[max(place - 30, 0) : place], "«", *words[place : place + 50]])

    return f"  PyTorch {line(other)}\n  dryfit  {line(labelled)}"
