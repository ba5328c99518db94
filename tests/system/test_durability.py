"""Each way that Linux has to make a write durable holds through a power cut, as it does on ext4.

One file's sync could carry another's along, so files share a cut only if the daemon sees much the same calls
for them, and the index has a disk of its own.
"""

import contextlib
import ctypes
import errno
import mmap
import os
import subprocess
from dataclasses import dataclass
from typing import Callable

import pytest

from disks import ROOMY, Disk, cut_power, reboot
from rig import NEVER
from syscalls import injecting
from support import (
    DIRECTORY, KIB, assert_tree, describe, fails_with, libc, opened, pattern, read_tree, run, sync_path,
    wait_for,
)

pytestmark = pytest.mark.directory_only

OLD = b"OLD." + pattern("old", 64 * KIB)  # Many pages, since some calls sync only those that they wrote.
NEW = b"NEW."
OPENINGS = {"overwritten": 0, "truncated": os.O_TRUNC, "created": os.O_CREAT | os.O_EXCL}
ACCESS = {"O_RDWR": os.O_RDWR, "O_WRONLY": os.O_WRONLY}


class Machine:
    """Gives a rig two disks that can lose power."""

    def __init__(self, rig):
        self.rig = rig
        self.hot, self.index = Disk(rig, "hot", ROOMY), Disk(rig, "index")
        rig.hot, rig.index = self.hot.path / "h", self.index.path / "i"

    def mount(self, tree=None):
        self.rig.mount(tree, warm=None, memory="64MiB", writeback_delay=NEVER)

    def lose_power(self):
        cut_power(self.rig, [self.hot, self.index])
        reboot(self.rig, [self.hot, self.index])
        self.mount()


class Writer:
    """An open file. Its descriptor and mapping last until after the cut, so that no close can help."""

    def __init__(self, rig, name, flags):
        self.rig, self.path = rig, rig / name
        self.fd = os.open(self.path, flags, 0o644)
        rig.undo.callback(self.close)

    def close(self):
        fd, self.fd = self.fd, None
        if fd is not None:
            with contextlib.suppress(OSError):  # The daemon may be gone.
                os.close(fd)

    def write(self, flags=0):
        assert os.pwritev(self.fd, [NEW], 0, flags) == len(NEW)

    def map(self):
        """Python's own mmap would keep a duplicate of the descriptor."""
        if not os.fstat(self.fd).st_size:
            os.ftruncate(self.fd, len(NEW))
        call = ctypes.CFUNCTYPE(ctypes.c_ssize_t, use_errno=True)(("mmap", libc))
        address = call(None, ctypes.c_size_t(len(NEW)), mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED,
                       self.fd, ctypes.c_long(0))
        assert address != -1, os.strerror(ctypes.get_errno())
        self.mapping = ctypes.c_void_p(address), ctypes.c_size_t(len(NEW))
        self.rig.undo.callback(libc.munmap, *self.mapping)

    def store_and_msync(self):
        ms_sync = 4
        ctypes.memmove(self.mapping[0], NEW, len(NEW))
        assert libc.msync(*self.mapping, ms_sync) == 0


@dataclass
class Way:
    finish: Callable  # Writes NEW at the start of the file, durably.
    flags: int = 0
    prepare: Callable = lambda writer: None
    empties: bool = False
    maps: bool = False


def write_then(sync):
    def finish(writer):
        writer.write()
        assert not sync(writer.fd)
    return Way(finish)


def after_emptying(flags):
    return {name: Way(Writer.write, flags, prepare, empties=True) for name, prepare in {
        "ftruncate": lambda writer: os.ftruncate(writer.fd, 0),
        "truncate by path": lambda writer: os.truncate(writer.path, 0),
        "ftruncate by another": lambda writer: run("truncate", "--size", 0, writer.path),
        "O_TRUNC by another": lambda writer: run("sh", "-c", ': > "$0"', writer.path),
    }.items()}


def map_and_close(writer):
    writer.map()
    handles = writer.rig.peek()["open_handles"]
    writer.close()
    # The mapping holds a handle that the daemon serves, as it does one on a file that is still cold.
    if writer.rig.passthrough and writer.rig.where(writer.path.name)["tier"] != "cold":
        writer.rig.wait_status(open_handles=handles - 1)


FSYNC = {"fsync": write_then(os.fsync), "fdatasync": write_then(os.fdatasync)}
SYNC_FLAGS = {"O_SYNC": Way(Writer.write, os.O_SYNC), "O_DSYNC": Way(Writer.write, os.O_DSYNC)}
EMPTIED = {f"O_DSYNC after {name}": way for name, way in after_emptying(os.O_DSYNC).items()} | {
    "O_SYNC after ftruncate": after_emptying(os.O_SYNC)["ftruncate"]}
MSYNC = {"msync": Way(Writer.store_and_msync, prepare=Writer.map, maps=True),
         "msync after close": Way(Writer.store_and_msync, prepare=map_and_close, maps=True)}
PWRITEV2 = {"RWF_SYNC": Way(lambda writer: writer.write(os.RWF_SYNC)),
            "RWF_DSYNC": Way(lambda writer: writer.write(os.RWF_DSYNC))}


def assert_durable(rig, ways, opening, once_open=lambda: None):
    """Writes a file in each way, with each access mode, with and without a copy on flash beforehand."""
    cases = {
        f"{name}, {access}, {start}": (way, way.flags | ACCESS[access] | OPENINGS[opening])
        for start in (["new"] if opening == "created" else ["cached", "cold"])
        for access in ACCESS for name, way in ways.items() if access == "O_RDWR" or not way.maps
    }
    machine = Machine(rig)
    machine.mount({} if opening == "created" else dict.fromkeys(cases, OLD))
    if cached := [rig / name for name in cases if name.endswith("cached")]:
        rig.tierfs("promote", *cached)
    writers = [(way, Writer(rig, name, flags)) for name, (way, flags) in cases.items()]
    once_open()
    for way, writer in writers:
        way.prepare(writer)
    for way, writer in writers:
        way.finish(writer)
    machine.lose_power()

    expected = {name: NEW + OLD[len(NEW):] if opening == "overwritten" and not way.empties else NEW
                for name, (way, _) in cases.items()}
    found = read_tree(rig.mnt)
    lost = [f"{name}: {describe(found.get(name))}" for name in cases if found.get(name) != expected[name]]
    assert not lost, f"{len(lost)} of {len(cases)} synced writes were lost:\n" + "\n".join(lost)
    # A rewrite whose syncs went unseen might have been half done, so the earlier version is kept aside.
    aside = {name: OLD for name in found if name.startswith("lost+found/")}
    expected |= aside | ({"lost+found": DIRECTORY} if aside else {})
    assert_tree(found, expected)
    rig.flush()
    assert_tree(rig.cold.tree(), expected)


each_opening = pytest.mark.parametrize("opening", OPENINGS)


@each_opening
def test_fsync_and_fdatasync(rig, opening):
    assert_durable(rig, FSYNC, opening)


@each_opening
def test_synchronous_descriptors(rig, opening):
    assert_durable(rig, SYNC_FLAGS, opening)


@each_opening
def test_synchronous_descriptors_after_a_truncate(rig, opening):
    assert_durable(rig, EMPTIED, opening)


@each_opening
def test_synchronous_descriptors_in_the_next_worker(rig, opening):
    assert_durable(rig, SYNC_FLAGS | EMPTIED, opening, once_open=rig.kill_worker)


@each_opening
def test_msync(rig, opening):
    assert_durable(rig, MSYNC, opening)


@each_opening
def test_pwritev2(rig, opening):
    assert_durable(rig, PWRITEV2, opening)


@pytest.mark.parametrize("way", [*MSYNC.values(), *PWRITEV2.values()], ids=[*MSYNC, *PWRITEV2])
def test_a_synced_file_that_is_renamed_over_a_cold_one(rig, way):
    machine = Machine(rig)
    machine.mount({"f": OLD})
    writer = Writer(rig, "f.tmp", os.O_CREAT | (os.O_RDWR if way.maps else os.O_WRONLY))
    way.prepare(writer)
    way.finish(writer)
    (rig / "f.tmp").rename(rig / "f")
    sync_path(rig.mnt)
    machine.lose_power()
    assert_tree(read_tree(rig.mnt), {"f": NEW})


def test_a_file_that_was_removed_for_good_does_not_come_back(rig):
    """Its copy is still on the hot disk, as is that of a new file which the index has not heard of."""
    machine = Machine(rig)
    machine.mount()
    gone = Writer(rig, "gone", os.O_CREAT | os.O_WRONLY)
    gone.write(os.RWF_SYNC)
    gone.close()
    (rig / "gone").unlink()
    wait_for(lambda: not rig.copies("hot"), "the copy to be freed")
    sync_path(rig.mnt)
    machine.lose_power()
    assert_tree(read_tree(rig.mnt), {})


def test_a_file_that_was_open_for_writing_but_only_read_is_not_sent_again(rig):
    machine = Machine(rig)
    machine.mount({"f": OLD})
    before = os.stat(rig.cold.path / "f")
    Writer(rig, "f", os.O_RDWR).map()
    machine.lose_power()
    rig.flush()
    assert_tree(read_tree(rig.mnt), {"f": OLD})
    assert os.stat(rig.cold.path / "f").st_ino == before.st_ino


@pytest.mark.once
@pytest.mark.parametrize("change", ["unlink", "replace"])
def test_a_fetched_copy_that_became_the_only_one_outlasts_its_record(rig, change):
    """A change that was not synced may be undone by a power cut, but then the old bytes are there (I8)."""
    machine = Machine(rig)
    machine.mount({"a": OLD, "other": NEW})
    rig.promote()
    os.link(rig / "a", rig / "b")
    rig.cold.remove("a")
    rig.refresh()
    assert not rig.where("b")["flushed"]
    rig.remount()
    sync_path(rig / "b")

    copies = len(rig.copies("hot"))
    if change == "unlink":
        (rig / "b").unlink()
    else:
        (rig / "other").rename(rig / "b")
    wait_for(lambda: len(rig.copies("hot")) < copies, "the copy to be freed")
    machine.hot.sync()
    machine.lose_power()
    changed = {"other": NEW} if change == "unlink" else {"b": NEW}
    found = read_tree(rig.mnt)
    assert_tree(found, changed if found.keys() == changed.keys() else {"b": OLD, "other": NEW})


def test_fsync_fails_if_the_copy_is_missing(rig):
    rig.mount(writeback_delay=NEVER)
    with opened(rig / "f", os.O_WRONLY | os.O_CREAT) as fd:
        os.write(fd, NEW)
        [copy] = rig.copies("hot")
        copy.unlink()
        with fails_with(errno.EIO):
            os.fsync(fd)
    assert str(rig.hot) in rig.log() and "Bad file descriptor" not in rig.log()


@pytest.mark.once
def test_a_copy_that_cannot_be_opened_for_its_checksum_is_reported_with_the_cause(rig):
    rig.mount(writeback_delay=NEVER)
    (rig / "f").write_bytes(NEW)
    rig.wait_closed()
    [copy] = rig.copies("hot")
    with injecting(rig, "openat", "error=EACCES", [copy.relative_to(rig.hot / "copies")]):
        rig.spawn(rig.binary, "flush", rig.mnt, stderr=subprocess.DEVNULL)
        [failure] = wait_for(lambda: rig.peek()["failing"], "write-back to fail")
    assert os.strerror(errno.EACCES) in failure["error"]
    rig.flush()
    assert rig.cold.read("f") == NEW
