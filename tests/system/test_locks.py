"""flock and fcntl locks exclude other processes, whichever tier the file is on."""

import fcntl
import os
import sys

import pytest

from support import opened, run

pytestmark = pytest.mark.directory_only

TRY_LOCK = """
import fcntl, sys
with open(sys.argv[1], "r+b") as file:
    try:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, int(sys.argv[2]))
    except BlockingIOError:
        sys.exit(3)
"""


def can_flock(path, kind):
    return {0: True, 3: False}[run("flock", "-n", "-E", "3", kind, path, "true", expect=None).returncode]


def can_lock_byte(path, offset):
    return {0: True, 3: False}[run(sys.executable, "-c", TRY_LOCK, path, offset, expect=None).returncode]


def test_flock(rig):
    rig.mount({"f": b"f"})
    for move in rig.demote, rig.promote:
        move("f")
        with opened(rig / "f") as fd:
            fcntl.flock(fd, fcntl.LOCK_SH)
            assert can_flock(rig / "f", "--shared") and not can_flock(rig / "f", "--exclusive")
            fcntl.flock(fd, fcntl.LOCK_EX)
            assert not can_flock(rig / "f", "--shared")
        assert can_flock(rig / "f", "--exclusive")


def test_byte_range_locks_and_a_downgrade(rig):
    rig.mount({"f": bytes(100)})
    with opened(rig / "f", os.O_RDWR) as fd:
        for kind in fcntl.LOCK_EX, fcntl.LOCK_SH:
            fcntl.lockf(fd, kind, 10, 20)
            assert [can_lock_byte(rig / "f", offset) for offset in (19, 20, 30)] == [True, False, True]
    assert can_lock_byte(rig / "f", 20)


def test_a_lock_follows_renames_and_hard_links(rig):
    rig.mount({"f": b"f"})
    with opened(rig / "f") as fd:
        fcntl.flock(fd, fcntl.LOCK_EX)
        (rig / "f").rename(rig / "g")
        os.link(rig / "g", rig / "h")
        rig.flush()
        rig.refresh()
        assert not can_flock(rig / "g", "--shared") and not can_flock(rig / "h", "--shared")
