"""Test data, waiting, and comparing trees."""

import contextlib
import ctypes
import mmap
import os
import random
import stat
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest

KIB = 1024
MIB = 1024 * KIB
CHUNK = MIB
NOBODY = 65534
REPOSITORY = Path(__file__).resolve().parents[2]
AT_FDCWD, NOREPLACE, EXCHANGE = -100, 1, 2

libc = ctypes.CDLL(None, use_errno=True)

# A tree is a dict from relative path to bytes, a Link or DIRECTORY.
DIRECTORY = "directory"

# Tests, benchmarks and soaks all import this, so nothing that they start asks for instance metadata.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@dataclass(frozen=True)
class Link:
    target: str


def pattern(seed, size):
    """Bytes that differ for each seed and at each offset."""
    return random.Random(ascii(seed)).randbytes(size)


def records(seed, size):
    """Like pattern(), as lines of JSON that compress well."""
    chance = random.Random(ascii(seed))
    line = b'{"id": %d, "split": "train", "label": %d}\n'
    return b"".join(line % (n, chance.randrange(1000)) for n in range(size // 30 + 1))[:size]


def dataset(name, count, size, classes=4):
    paths = (f"{name}/c{n % classes}/{n:05}" for n in range(count))
    return {path: pattern(path, size) for path in paths}


def with_parents(tree):
    parents = {str(parent) for path in tree for parent in Path(path).parents} - {"."}
    return dict.fromkeys(parents, DIRECTORY) | tree


def read_tree(root, leave_out=lambda _name: False):
    """`leave_out` is asked about the names at the top."""
    tree = {}
    for entry in [entry for entry in os.scandir(root) if not leave_out(entry.name)]:
        mode = entry.stat(follow_symlinks=False).st_mode
        if stat.S_ISDIR(mode):
            tree[entry.name] = DIRECTORY
            tree.update({f"{entry.name}/{path}": value for path, value in read_tree(entry.path).items()})
        elif stat.S_ISLNK(mode):
            tree[entry.name] = Link(os.readlink(entry.path))
        elif stat.S_ISREG(mode):
            tree[entry.name] = Path(entry.path).read_bytes()
        else:
            tree[entry.name] = f"special {stat.filemode(mode)[0]}"
    return tree


def write_tree(root, tree):
    for name, value in tree.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(value, bytes):
            path.write_bytes(value)
        elif isinstance(value, Link):
            path.symlink_to(value.target)
        else:
            path.mkdir(exist_ok=True)


def describe(value):
    return f"{len(value)} bytes {value[:12]!r}" if isinstance(value, bytes) else repr(value)


def assert_same(actual, expected, what="bytes"):
    """Like ==, with a short message however large the values are."""
    __tracebackhide__ = True
    if actual == expected:
        return
    message = f"{what}: got {describe(actual)}, expected {describe(expected)}"
    if isinstance(actual, bytes) and isinstance(expected, bytes):
        message += f"; they part at offset {len(os.path.commonprefix([actual, expected]))}"
    raise AssertionError(message)


def assert_tree(actual, expected):
    __tracebackhide__ = True
    expected = with_parents(expected)
    missing, extra = sorted(expected.keys() - actual.keys()), sorted(actual.keys() - expected.keys())
    if missing or extra:
        raise AssertionError(f"missing {missing[:10]}, unexpected {extra[:10]}")
    for path, value in expected.items():
        assert_same(actual[path], value, ascii(path))


def wait_for(condition, what, timeout=30):
    """Returns the first true value of condition()."""
    __tracebackhide__ = True
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.02)
    return value


def wait_next_second():
    """S3 tells time in whole seconds. So an answer in the second of an upload cannot rule out a later one."""
    second = int(time.time())
    wait_for(lambda: time.time() > second + 1, "the next second")


@contextlib.contextmanager
def fails_with(*codes):
    with pytest.raises(OSError) as caught:
        yield
    assert caught.value.errno in codes, caught.value


@contextlib.contextmanager
def opened(path, flags=os.O_RDONLY, mode=0o644):
    fd = os.open(path, flags, mode)
    try:
        yield fd
    finally:
        os.close(fd)


def read_range(path, offset, size):
    with opened(path) as fd:
        return os.pread(fd, size, offset)


def cached_bytes(paths):
    """How much of the files is in the page cache."""
    return sum(map(int, run("fincore", "-nb", "-o", "RES", *paths).stdout.split()))


def read_mapped(path):
    with opened(path) as fd, mmap.mmap(fd, 0, prot=mmap.PROT_READ) as mapping:
        return mapping[:]


def rename2(old, new, flags):
    if libc.renameat2(AT_FDCWD, bytes(old), AT_FDCWD, bytes(new), flags):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def sync_path(path):
    with opened(path) as fd:
        os.fsync(fd)


def write_synced(path, data):
    with open(path, "wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    sync_path(Path(path).parent)


def as_user(uid):
    """Arguments for subprocess."""
    return {"user": uid, "group": uid, "extra_groups": [], "cwd": "/"}


def run(*command, expect=0, **options):
    """Runs a command and checks its exit status, unless `expect` is None."""
    __tracebackhide__ = True
    result = subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, errors="surrogateescape", **options
    )
    assert expect in (None, result.returncode), (
        f"{' '.join(result.args)!a} exited with {result.returncode}, not {expect}\n"
        f"{result.stdout[-2000:]}{result.stderr[-4000:]}"
    )
    return result


def at_once(step, items):
    """Calls `step` on each item, each in a thread of its own."""
    items = list(items)
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(step, items))


class Repeating:
    """Calls `step` over and over in a thread for the length of a with block, and passes on its failure."""

    def __init__(self, step):
        self.rounds = 0
        self._step = step
        self.failure = None
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._loop, daemon=True)

    def _loop(self):
        try:
            while not self._stop.is_set():
                self._step()
                self.rounds += 1
        except BaseException as failure:
            self.failure = failure

    def wait_rounds(self, count):
        goal = self.rounds + count
        wait_for(lambda: self.failure or self.rounds >= goal, f"{count} more rounds", timeout=90)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, kind, *_):
        self._stop.set()
        self._thread.join()
        if self.failure and not kind:
            raise self.failure
