"""file_work.py SEED: random operations in the working folder, each printed with its outcome."""

import os
import random
import shutil
import sys
from pathlib import Path

rng = random.Random(int(sys.argv[1]))
home = Path.cwd()


def append(path):
    with path.open("a") as file:
        file.write("more")


def visit(path):
    os.chdir(path)
    try:
        return os.path.relpath(os.getcwd(), home), sorted(os.listdir()), sorted(os.listdir(".."))
    finally:
        os.chdir(home)


def change_opened(path, change, see):
    """Through a descriptor that is open only for reading."""
    with path.open() as file:
        change(file.fileno())
    return see(path.stat())


OPERATIONS = {
    "write": lambda a, b: a.write_text(str(b)),
    "append": lambda a, b: append(a),
    "create": lambda a, b: a.touch(exist_ok=False),
    "truncate": lambda a, b: os.truncate(a, 1),
    "read": lambda a, b: a.read_text(),
    "list": lambda a, b: sorted(os.listdir(a)),
    "mkdir": lambda a, b: a.mkdir(),
    "mkdirs": lambda a, b: a.mkdir(parents=True),
    "unlink": lambda a, b: a.unlink(),
    "rmdir": lambda a, b: a.rmdir(),
    "rmtree": lambda a, b: shutil.rmtree(a),
    "rename": lambda a, b: os.replace(a, b),
    "symlink": lambda a, b: a.symlink_to(b),
    "copy": lambda a, b: shutil.copy2(a, b) and None,
    "chmod": lambda a, b: a.is_file() and (a.chmod(0o700) or oct(a.stat().st_mode)),
    "fchmod": lambda a, b: change_opened(a, lambda f: os.fchmod(f, 0o640), lambda s: s.st_mode),
    "futimes": lambda a, b: change_opened(a, lambda f: os.utime(f, (1, 2)), lambda s: s.st_mtime),
    "visit": lambda a, b: visit(a),
}

for _ in range(200):
    name = rng.choice(list(OPERATIONS))
    paths = [Path(*rng.choices("abcd", k=rng.choice([1, 1, 2, 3]))) for _ in range(2)]
    try:
        outcome = OPERATIONS[name](*paths)
    except OSError:
        outcome = "fails"
    print(name, *paths, outcome)
print(sorted((folder, sorted(names)) for folder, _, names in os.walk(".")))
