"""Threads of the worker that could wait for each other, held in the order that would have them do so."""

import contextlib
import os
import subprocess
import sys

import pytest

from rig import NEVER
from support import DIRECTORY, KIB, MIB, assert_same, opened, pattern, wait_for
from syscalls import injecting

BLOCK = 4 * KIB


def read_block(rig, fd, number):
    """Starts a reader of an inherited descriptor."""
    program = f"import os; os.write(1, os.pread({fd}, {BLOCK}, {number * BLOCK}))"
    return rig.spawn(sys.executable, "-Sc", program, pass_fds=[fd], stdout=subprocess.PIPE)


def finish(rig, child, what):
    """Returns its output. If it hangs, so would every later call, so the daemon is killed."""
    try:
        return child.communicate(timeout=30)[0]
    except subprocess.TimeoutExpired:
        rig.kill()
    pytest.fail(f"{what} hangs")


@pytest.mark.directory_only
def test_two_readers_of_a_version_while_the_live_file_is_truncated(rig):
    """One reader's pread of the shared copy comes up short, after the other has let go of that copy."""
    data = pattern("f", MIB)
    rig.mount({"d/f": data}, writeback_delay=NEVER)
    rig.promote()
    rig.tierfs("dataset", "create", rig / "d", "v1")
    [copy] = rig.copies("hot")
    with contextlib.ExitStack() as stack:
        with opened(rig / "d/f"):  # So the daemon serves the version, from the live file's copy.
            fd = stack.enter_context(opened(rig / "d@v1/f"))
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_RANDOM)
        with injecting(rig, "pread64", "delay_enter=600s", [copy]) as has_begun:
            first = read_block(rig, fd, 10)
            wait_for(has_begun, "the first reader to reach the copy")
            (rig / "d/f").write_bytes(b"")
            rig.wait_status(open_handles=1)
            second = read_block(rig, fd, 200)
            with contextlib.suppress(subprocess.TimeoutExpired):
                second.wait(3)  # It may rightly wait for the first.
        for number, reader in (10, first), (200, second):
            assert_same(finish(rig, reader, "a read of the version"), data[number * BLOCK:][:BLOCK])
    assert (rig / "d/f").read_bytes() == b""


@pytest.mark.s3_only
def test_a_reader_finds_a_file_changed_outside_while_write_back_holds_its_key(rig, proxy):
    """The reader has the only thread that fetches, and a batch of removals needs to list the versions."""
    rig.cold.settings["connections"] = 1
    rig.mount({"d/a": b"a", "d/b": pattern("b", 2 * MIB)}, writeback_delay=NEVER, backup_interval=0,
              options=["no_scan"])  # A scan would leave a view of the versions that is fresh enough.
    with opened(rig / "d/b") as fd:
        for name in "d/a", "d/b":
            (rig / name).unlink()
        rig.cold.put({"d/b": b"changed outside"})
        proxy.inject("delay", match=r"prefix=\S*\.tierfs%2Fcatalog", limit=1, delay_s=3)
        flush = rig.spawn(rig.binary, "flush", rig.mnt)
        wait_for(lambda: proxy.counters()["faults"], "write-back to list the versions")
        reader = read_block(rig, fd, 0)
        assert finish(rig, reader, "the read") == b"" and reader.returncode  # Its bytes are gone (I5).
    finish(rig, flush, "the flush")
    assert flush.returncode == 0 and rig.cold.tree() == {"d": DIRECTORY, "d/b": b"changed outside"}
