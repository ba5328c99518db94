"""A hot or warm disk fails, stalls, fills or is wiped under a live mount."""

import errno
import os

import pytest

from disks import Disk, FlashDisk
from rig import NEVER
from support import (
    KIB, MIB, assert_same, assert_tree, dataset, fails_with, opened, read_tree, run, wait_for, write_synced,
)

pytestmark = pytest.mark.once

FILES = dataset("d", 8, 100 * KIB)
ONE = next(iter(FILES))


def mount_on_disk(rig, tier, **settings):
    """Gives the tier a disk of its own, with a copy of every file. The index is elsewhere."""
    disk = Disk(rig, "disk", inodes=512)
    setattr(rig, tier, disk.path / tier)
    rig.index = rig.root / "index"
    rig.mount(FILES, **{"stall_timeout": "1s"} | settings)
    rig.promote(to=tier)
    if tier == "hot":  # So that the kernel is left holding the copies. On warm they would rise.
        assert_tree(read_tree(rig.mnt), FILES)
        rig.wait_closed()
    return disk


def wait_health(rig, tier, **wanted):
    wait_for(lambda: wanted.items() <= rig.tier(tier).items(), f"the {tier} tier to show {wanted}")


def assert_routed_around(rig, tier):
    assert_tree(read_tree(rig / "d"), {name[2:]: data for name, data in FILES.items()})
    write_synced(rig / "new", b"new")
    assert rig.where("new")["tier"] not in (tier, "cold")
    rig.flush("new")
    assert rig.cold.read("new") == b"new"


def assert_used_again(rig, tier):
    wait_health(rig, tier, healthy=True, full=False)
    rig.wait_closed()
    rig.demote()
    rig.promote(to=tier)
    assert set(rig.tiers().values()) == {tier}
    wait_for(lambda: len(rig.copies(tier)) == rig.tier(tier)["files"], "copies that nothing names to go")
    assert_tree(read_tree(rig.mnt), FILES | {"new": b"new"})


@pytest.mark.parametrize("tier, restart", [("hot", True), ("warm", False)])
def test_a_disk_that_dies_and_comes_back(rig, tier, restart):
    disk = mount_on_disk(rig, tier)
    disk.fail()
    wait_health(rig, tier, healthy=False)
    assert "FAILING" in rig.tierfs("status", rig.mnt).stdout
    disk.detach()
    if restart:
        rig.kill_worker()
    wait_for(lambda: "not mounted" in rig.tier(tier)["error"], "status to say why")
    assert_routed_around(rig, tier)
    assert not os.listdir(disk.path), "it wrote to the bare mount point"
    disk.attach()
    assert_used_again(rig, tier)


def test_a_disk_that_turns_read_only(rig):
    disk = mount_on_disk(rig, "hot")
    rig.demote()
    # A probe may have its turn just then.
    wait_for(lambda: not run("mount", "-o", "remount,ro", disk.path, expect=None).returncode, "a remount")
    wait_for(lambda: "Read-only" in rig.tier("hot").get("error", ""), "status to say why")
    assert_routed_around(rig, "hot")
    run("mount", "-o", "remount,rw", disk.path)
    assert_used_again(rig, "hot")


def test_a_write_that_finds_the_disk_dead_goes_elsewhere(rig):
    mount_on_disk(rig, "hot", stall_timeout="10s").fail()
    (rig / "new").write_bytes(b"new")
    assert rig.where("new")["tier"] == "warm"


@pytest.mark.parametrize("restart", [False, True], ids=["same-worker", "new-worker"])
def test_unflushed_files_wait_for_their_disk(rig, restart):
    disk = mount_on_disk(rig, "hot", writeback_delay=NEVER)
    write_synced(rig / ONE, b"only copy")
    rig.wait_closed()
    disk.fail()
    disk.detach()
    if restart:
        rig.kill_worker()
    wait_health(rig, "hot", healthy=False)
    with fails_with(errno.EIO):
        (rig / ONE).read_bytes()
    disk.attach()
    wait_health(rig, "hot", healthy=True)
    rig.flush()
    assert (rig / ONE).read_bytes() == rig.cold.read(ONE) == b"only copy"


def test_one_bad_copy_does_not_cost_a_restart_the_rest(rig):
    rig.mount(writeback_delay=NEVER)
    with opened(rig / "bad", os.O_WRONLY | os.O_CREAT) as fd:
        rig.copies("hot")[0].unlink()
        (rig / "good").write_bytes(b"good")
        with fails_with(errno.EIO):
            os.ftruncate(fd, 1)
        rig.kill_worker()
        assert (rig / "good").read_bytes() == b"good"


def test_a_new_disk_in_place_of_a_dead_one(rig):
    disk = mount_on_disk(rig, "warm")
    disk.fail()
    disk.detach()
    disk.image.unlink()
    Disk(rig, "disk")
    wait_for(lambda: f"create {rig.warm}/copies" in rig.tier("warm").get("error", ""), "advice")
    assert_routed_around(rig, "warm")
    (rig.warm / "copies").mkdir(parents=True)
    assert_used_again(rig, "warm")


@pytest.mark.parametrize("tier", ["hot", "warm"])
def test_a_disk_that_stalls(rig, tier):
    disk = mount_on_disk(rig, tier)
    with disk.stalled():
        wait_health(rig, tier, healthy=False, stalled=True)
        assert_routed_around(rig, tier)
        assert "has stalled" in rig.tierfs("restart", rig.mnt, expect=1).stderr
    assert_used_again(rig, tier)


@pytest.mark.parametrize("whole", [False, True], ids=["emptied", "removed"])
def test_a_tier_that_is_wiped(rig, whole):
    mount_on_disk(rig, "hot", writeback_delay=NEVER)
    write_synced(rig / "lost", b"unflushed")
    rig.wait_closed()
    for path in [rig.hot] if whole else list(rig.hot.iterdir()):
        run("rm", "-r", path)
    assert_same((rig / ONE).read_bytes(), FILES[ONE])
    wait_for(lambda: "the unflushed bytes of lost were lost" in rig.log(), "the log to name the file")
    with fails_with(errno.EIO):
        (rig / "lost").read_bytes()
    (rig / "lost").unlink()
    (rig / "new").write_bytes(b"new")
    assert_used_again(rig, "hot")
    rig.remount()


def test_a_hot_tier_that_is_wiped_with_its_index(rig):
    rig.mount(FILES, stall_timeout="1s")
    rig.promote()
    (rig / ONE).chmod(0o600)
    os.setxattr(rig / ONE, "user.kept", b"only in the index")
    with opened(rig / ONE) as fd:
        rig.wipe("hot")
        rig.expected_restarts = 1
        rig.wait_status(restarts=1)
        assert_same(os.read(fd, MIB), FILES[ONE])
    write_synced(rig / "new", b"new")
    rig.remount()
    assert os.getxattr(rig / ONE, "user.kept") == b"only in the index"
    assert_used_again(rig, "hot")


@pytest.mark.parametrize("fill", [Disk.fill, Disk.fill_inodes], ids=["blocks", "inodes"])
def test_a_disk_that_others_fill_is_routed_around(rig, fill):
    disk = mount_on_disk(rig, "hot")
    rig.demote()
    fill(disk)
    wait_health(rig, "hot", healthy=True, full=True)
    assert "FULL" in rig.tierfs("status", rig.mnt).stdout
    assert_routed_around(rig, "hot")
    run("rm", "-r", disk.path / "hog")
    assert_used_again(rig, "hot")


@pytest.mark.parametrize("fill", [Disk.fill, Disk.fill_inodes], ids=["blocks", "inodes"])
def test_with_no_room_only_writers_fail(rig, fill):
    disk = FlashDisk(rig, size=256 * MIB, inodes=512)
    rig.mount(FILES | {"doomed": b""}, warm=None, memory="64MiB")
    rig.wait_scanned()
    wait_for(lambda: (rig.hot / "index/ballast").exists() and (rig.hot / "index/ballast").stat().st_size,
             "the ballast")
    fill(disk)
    with fails_with(errno.ENOSPC):
        (rig / "new").write_bytes(b"new")
    for number in range(100):  # More than the index's log has set aside.
        os.setxattr(rig / ONE, "user.large", bytes([number]) * 60000)
    fill(disk)
    rig.tierfs("restart", rig.mnt)
    (rig / "doomed").unlink()
    assert_tree(read_tree(rig.mnt), FILES)
    rig.flush()
    assert_tree(rig.cold.tree(), FILES)

    rig.expected_restarts = rig.peek()["restarts"]
    rig.umount()
    fill(disk)
    rig.mount()
    assert os.getxattr(rig / ONE, "user.large") == bytes([99]) * 60000
    run("rm", "-r", disk.path / "hog")
    wait_for(lambda: (rig.hot / "index/ballast").stat().st_size == 16 * MIB, "the ballast to be made good")
    wait_health(rig, "hot", full=False)
    (rig / "new").write_bytes(b"new")
