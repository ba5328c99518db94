"""Tiers on filesystems that are less obliging than ext4. test_nfs.py and test_exfat.py have real ones."""

import contextlib
import errno
import os
import subprocess
import time
from pathlib import Path

import pytest

import outage
from cold import DirectoryCold
from disks import Disk, FlashDisk
from rig import NEVER, mounts_under, paused
from support import CHUNK, MIB, assert_same, fails_with, pattern, run, wait_for

pytestmark = pytest.mark.once


def preload(rig, name):
    library = rig.root / f"{name}.so"
    run("cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name(f"{name}.c"), "-ldl")
    rig.environment["LD_PRELOAD"] = str(library)
    rig.environment["ASAN_OPTIONS"] += ":verify_asan_link_order=0"


@pytest.fixture
def like_zfs(rig):
    preload(rig, "like_zfs")


@pytest.fixture
def silence(rig):
    """Puts the cold directory on a FUSE mount. Returns what keeps that from answering."""
    (point := rig.root / "served").mkdir()
    server = subprocess.Popen(["bindfs", "-f", rig.cold.path, point])
    rig.undo.callback(server.wait)
    rig.undo.callback(server.terminate)
    wait_for(lambda: str(point) in mounts_under(rig.root), "bindfs")
    rig.cold = DirectoryCold(point)
    return lambda: paused(server.pid)


def test_a_silent_server_is_an_outage(rig, silence):
    outage.mount(rig, stall_timeout="2s")
    outage.assert_ridden_out(rig, silence)


def test_a_silent_server_does_not_hang_a_restart_or_an_unmount(rig, silence):
    outage.mount(rig, stall_timeout="2s")
    outage.assert_restarts_and_unmounts_amid_an_upload(rig, silence)


def test_a_clock_of_whole_seconds_makes_no_rename_a_copy(rig):
    disk = Disk(rig, "cold", flags=["-I", "128"])
    rig.mount()
    (rig / "a").write_bytes(b"a")
    os.utime(rig / "a", ns=(0, 1_500_000_000))
    rig.wait_closed()
    rig.flush()
    stored = (disk.path / "a").stat()
    assert stored.st_mtime_ns == 1_000_000_000
    (rig / "a").rename(rig / "b")
    rig.flush()
    assert (disk.path / "b").stat().st_ino == stored.st_ino
    rig.refresh()
    assert rig.where("b")["tier"] == "hot" and rig.cold.tree() == {"b": b"a"}


def test_two_outside_writes_in_one_tick_of_a_coarse_clock_leave_no_stale_copy(rig):
    disk = Disk(rig, "cold", flags=["-I", "128"])
    rig.mount({"f": b"older"})
    wait_for(lambda: 0.02 < time.time() % 1 < 0.3, "the start of a second")
    for data in b"old", b"new":
        (disk.path / "f").write_bytes(data)
        rig.refresh()
        assert (rig / "f").read_bytes() == data


def test_a_server_that_sets_the_mtime_at_close_causes_no_conflict(rig):
    preload(rig, "like_smb")
    rig.mount(writeback_delay=NEVER)  # Or the mtime might follow by itself, with no writer to close.
    for data in b"first", b"second":
        (rig / "f").write_bytes(data)
        os.utime(rig / "f", (1, 1))
        rig.flush()
        assert rig.cold.tree() == {"f": data} and (rig.cold.path / "f").stat().st_mtime > 1


def test_on_zfs_a_new_file_counts_in_full_and_has_no_false_holes(rig, like_zfs):
    data = pattern("f", 5 * CHUNK)
    rig.mount()
    (rig / "f").write_bytes(data)
    rig.flush()
    assert_same(rig.cold.read("f"), data)
    assert rig.tier("hot")["used_bytes"] == len(data)
    rig.demote("f", to="warm")
    assert_same((rig / "f").read_bytes(), data)


@pytest.mark.no_prefetch
def test_a_write_that_meets_a_quota_displaces_clean_copies(rig, like_zfs):
    rig.environment["LIKE_ZFS_SEEMS_EMPTY"] = "1"
    rig.index = rig.root / "index"
    disk = Disk(rig, "hot", 256 * MIB)
    rig.mount({f"d/{n}": pattern(n, CHUNK) for n in range(8)}, hot=128 * MIB, warm=None)
    rig.promote("d")
    disk.fill()
    data = pattern("saved", 4 * CHUNK)
    (rig / "saved").write_bytes(data)
    rig.flush()
    assert_same(rig.cold.read("saved"), data)


def test_on_zfs_an_index_that_meets_its_quota_takes_its_ballast(rig, like_zfs):
    disk = FlashDisk(rig, size=256 * MIB)
    rig.mount({"f": b"f"}, warm=None, memory="64MiB")
    rig.wait_scanned()
    ballast = rig.hot / "index/ballast"
    wait_for(lambda: ballast.exists() and ballast.stat().st_blocks * 512 >= 16 * MIB, "the ballast")
    disk.fill()
    for number in range(20):
        os.setxattr(rig / "f", "user.large", bytes([number]) * 60000)
    rig.expected_restarts = rig.peek()["restarts"]
    assert rig.expected_restarts and os.getxattr(rig / "f", "user.large") == bytes([19]) * 60000


def test_on_zfs_an_index_with_no_ballast_works_again_once_there_is_room(rig, like_zfs):
    disk = FlashDisk(rig, size=256 * MIB)
    rig.mount({"f": b"f"}, warm=None, memory="64MiB")
    rig.wait_scanned()
    ballast = rig.hot / "index/ballast"
    wait_for(lambda: ballast.exists() and ballast.stat().st_size == 16 * MIB, "the ballast")
    disk.fill()
    ballast.rename(disk.path / "taken")
    ballast.touch()
    with fails_with(errno.ENOSPC):
        for number in range(20):
            os.setxattr(rig / "f", "user.large", bytes([number]) * 60000)
    (disk.path / "hog").unlink()
    with contextlib.suppress(ConnectionAbortedError):  # On a kernel without resend.
        os.setxattr(rig / "f", "user.small", b"first")
    os.setxattr(rig / "f", "user.small", b"second")
    rig.expected_restarts = 1
