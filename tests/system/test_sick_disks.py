"""A hot or warm disk fails, stalls, fills or is wiped under a live mount."""

import contextlib
import errno
import os

import pytest

from disks import Disk, FlashDisk, cut_power, reboot
from rig import NEVER, paused
from sampler import sampling
from support import (
    KIB, MIB, assert_same, assert_tree, dataset, fails_with, opened, pattern, read_tree, run, wait_for,
    write_synced,
)

pytestmark = pytest.mark.once

FILES = dataset("d", 8, 100 * KIB)
ONE = next(iter(FILES))
STALL = "2s"  # Short, as probes come four times as often. Any disk whose probe takes longer is failing.


def mount_on_disk(rig, tier, **settings):
    """Gives the tier a disk of its own, with a copy of every file. The index is elsewhere."""
    disk = Disk(rig, "disk", inodes=512)
    setattr(rig, tier, disk.path / tier)
    rig.index = rig.root / "index"
    rig.mount(FILES, **{"stall_timeout": STALL} | settings)
    rig.promote(to=tier)
    if tier == "hot":  # So that the kernel is left holding the copies. On warm they would rise.
        assert_tree(read_tree(rig.mnt), FILES)
        rig.wait_closed()
    return disk


def wait_health(rig, tier, **wanted):
    wait_for(lambda: wanted.items() <= rig.tier(tier).items(), f"the {tier} tier to show {wanted}")


def unwatched(rig):
    """For a wipe. A probe would put files back in a directory that is still being removed."""
    return paused(rig.peek()["pid"])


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
    with unwatched(rig):
        run("rm", "-r", *([rig.hot] if whole else rig.hot.iterdir()))
    assert_same((rig / ONE).read_bytes(), FILES[ONE])
    wait_for(lambda: "the unflushed bytes of lost were lost" in rig.log(), "the log to name the file")
    with fails_with(errno.EIO):
        (rig / "lost").read_bytes()
    (rig / "lost").unlink()
    (rig / "new").write_bytes(b"new")
    assert_used_again(rig, "hot")
    rig.remount()


def test_a_hot_tier_that_is_wiped_with_its_index(rig):
    rig.mount(FILES, stall_timeout=STALL)
    rig.promote()
    (rig / ONE).chmod(0o600)
    os.setxattr(rig / ONE, "user.kept", b"only in the index")
    with opened(rig / ONE) as fd:
        with unwatched(rig):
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


MANY = dataset("many", 30, 20 * KIB)


def mount_on_three_disks(rig, **settings):
    """Returns the disks, and the files that the second has. The index is on the first."""
    disks = [Disk(rig, f"disk{n}", 128 * MIB) for n in range(3)]
    rig.drives["hot"] = [disk.path / "hot" for disk in disks]
    rig.hot = rig.drives["hot"][0]
    rig.mount(MANY, **{"stall_timeout": STALL, "warm": None, "prefetch": False, "memory": "64MiB"} | settings)
    rig.promote()
    count = rig.drive(rig.drives["hot"][1])["files"]
    assert 5 <= count <= 15
    return disks, count


def wait_drive(rig, number, **wanted):
    path = rig.drives["hot"][number]
    wait_for(lambda: wanted.items() <= rig.drive(path).items(), f"{path} to show {wanted}")


def count_fetches(rig):
    before = rig.tier("cold")["opens"]
    assert_tree(read_tree(rig / "many"), {name[5:]: data for name, data in MANY.items()})
    rig.wait_closed()
    return rig.tier("cold")["opens"] - before


@pytest.mark.parametrize("trouble", ["dies", "stalls", "is wiped"])
def test_one_drive_of_three_costs_only_its_own_copies(rig, trouble):
    disks, count = mount_on_three_disks(rig)
    with contextlib.ExitStack() as sick:
        if trouble == "stalls":
            sick.enter_context(disks[1].stalled())
        elif trouble == "dies":
            disks[1].fail()
            disks[1].detach()
            sick.callback(disks[1].attach)
            rig.kill_worker()
        else:
            with unwatched(rig):
                run("rm", "-r", rig.drives["hot"][1])
            wait_drive(rig, 1, files=0)
        if trouble != "is wiped":
            wait_drive(rig, 1, healthy=False)
            assert f"FAILING  {rig.drives['hot'][1]} " in rig.tierfs("status", rig.mnt).stdout
            assert f"failing: {rig.drives['hot'][1]}" in rig.tierfs("doctor", rig.mnt, expect=1).stdout
        assert count_fetches(rig) == count
        for n in range(6):
            write_synced(rig / f"new{n}", b"new")
        rig.flush()
        assert set(rig.tiers().values()) == {"hot"}
    wait_drive(rig, 1, healthy=True)
    rig.wait_closed()
    rig.demote()
    rig.promote()
    assert rig.drive(rig.drives["hot"][1])["files"]
    wait_for(lambda: len(rig.copies("hot")) == len(MANY) + 6, "copies that nothing names to go")
    assert rig.tierfs("fsck", "--json", rig.mnt).stdout == ""


@pytest.mark.parametrize("drained", [False, True], ids=["left", "drained"])
def test_a_dead_drive_costs_an_open_file_only_the_chunks_on_it(rig, drained):
    data = pattern("big", 24 * MIB)
    rig.cold.put({"big": data})
    disks, count = mount_on_three_disks(rig, hot=16 * MIB)
    lost_bytes = rig.drive(rig.drives["hot"][1])["used_bytes"] - (count - 1) * 20 * KIB
    with sampling(rig, "big", data) as sampler:
        disks[1].fail()
        wait_drive(rig, 1, healthy=False)
        if drained:
            rig.tierfs("drain", rig.drives["hot"][1], rig.mnt)
            wait_drive(rig, 1, files=0)
        assert MIB <= sampler.scan(0, 24).fetched == lost_bytes < 16 * MIB


@pytest.mark.parametrize("noticed", [True, False], ids=["noticed", "at once"])
def test_a_drive_that_dies_before_a_first_write_costs_its_writer_nothing(rig, noticed):
    data = pattern("big", 24 * MIB)
    rig.cold.put({"big": data})
    disks, _ = mount_on_three_disks(rig, hot=16 * MIB)
    with opened(rig / "big", os.O_RDWR) as fd:
        assert rig.status()["unflushed_files"] == 0 and rig.drive(rig.drives["hot"][1])["used_bytes"] > MIB
        disks[1].fail()
        if noticed:
            wait_drive(rig, 1, healthy=False)
        os.write(fd, b"new")
        os.fsync(fd)
    rig.flush()
    assert_same(rig.cold.read("big"), b"new" + data[3:])


def test_a_full_drive_of_three_gets_no_new_files(rig):
    disks, count = mount_on_three_disks(rig)
    disks[1].fill()
    wait_drive(rig, 1, full=True)
    assert not rig.tier("hot")["full"]
    for n in range(9):
        write_synced(rig / f"new{n}", bytes(MIB))
    assert rig.drive(rig.drives["hot"][1])["files"] <= count


def test_a_mount_starts_without_one_drive_and_takes_it_back_with_its_copies(rig):
    disks, count = mount_on_three_disks(rig)
    rig.umount()
    disks[1].detach()
    findings = rig.tierfs("doctor", *rig.mount_arguments(warm=None)[1:]).stdout
    assert f"until it is back: {disks[1].path}" in findings
    for _ in range(2):  # The second mount must still know that the directory is not the disk.
        rig.mount()
        assert not rig.drive(rig.drives["hot"][1])["healthy"] and not os.listdir(disks[1].path)
        write_synced(rig / "new", b"new")
        rig.flush()
        rig.umount()
    rig.mount()
    disks[1].attach()
    wait_drive(rig, 1, healthy=True, files=count, capacity_bytes=64 * MIB)
    assert count_fetches(rig) == 0


def test_unflushed_files_on_an_absent_drive_stop_the_mount_until_given_up(rig):
    disks, _ = mount_on_three_disks(rig, writeback_delay=NEVER)
    names = [f"new{n}" for n in range(9)]
    for name in names:
        write_synced(rig / name, name.encode())
    rig.umount()
    lost = {path.read_text() for path in disks[1].path.glob("hot/copies/*/*") if path.stat().st_size == 4}
    disks[1].detach()
    message = rig.refused_mount()
    assert lost and {name for name in names if name in message} == lost and str(disks[1].path) in message
    everything = rig.drives["hot"]
    rig.drives["hot"] = everything[::2]
    assert f"held {len(lost)} unflushed files" in rig.refused_mount()
    rig.drives["hot"] = everything
    rig.mount(flags=["--discard-unflushed"])
    assert set(os.listdir(rig.mnt)) == set(names) - lost | {"many"} and not os.listdir(disks[1].path)


def test_a_dead_drive_does_not_keep_the_others_copies_from_being_synced(rig):
    disks, count = mount_on_three_disks(rig)
    disks[1].fail()
    wait_drive(rig, 1, healthy=False)
    assert count_fetches(rig) == count
    rig.promote()
    rig.umount()
    disks[1].detach()
    reboot(rig, disks[::2])
    rig.mount()
    assert count_fetches(rig) == 0


def test_a_file_that_only_an_absent_drive_knew_of_is_found_when_that_returns(rig):
    disks, _ = mount_on_three_disks(rig, writeback_delay=NEVER)
    rig.tierfs("drain", rig.drives["hot"][0], rig.mnt)
    rig.tierfs("drain", rig.drives["hot"][2], rig.mnt)
    rig.remount()
    (rig / "new").write_bytes(b"synced unseen")
    disks[1].sync()
    cut_power(rig, disks)
    disks[1].detach()
    reboot(rig, disks[::2])
    rig.mount()
    assert not (rig / "lost+found").exists()
    disks[1].attach()
    wait_drive(rig, 1, healthy=True)
    assert [path.read_bytes() for path in (rig / "lost+found").iterdir()] == [b"synced unseen"]


def overwrite_with_half_on_disk(rig, disk):
    (rig / "ckpt").write_bytes(b"first half second half")
    rig.wait_closed()
    [copy] = [path for path in rig.copies("hot") if path.read_bytes() == b"first half second half"]
    os.truncate(copy, len(b"first half "))  # An unsynced write might meet one of the daemon's syncs.
    disk.sync()
    disk.fail()


def assert_torn_save_is_set_aside(rig):
    rig.flush()
    assert (rig / "ckpt").read_bytes() == rig.cold.read("ckpt") == b"old"
    assert [path.read_bytes() for path in (rig / "lost+found").iterdir()] == [b"first half "]
    rig.wait_closed()
    rig.tierfs("fsck", rig.mnt)


def test_a_disk_that_returns_does_not_flush_a_torn_overwrite(rig):
    disk = Disk(rig, "disk")
    rig.hot, rig.index = disk.path / "hot", rig.root / "index"
    rig.mount({"ckpt": b"old"}, warm=None, prefetch=False, stall_timeout=STALL, writeback_delay=NEVER)
    overwrite_with_half_on_disk(rig, disk)
    disk.detach()
    wait_health(rig, "hot", healthy=False)
    disk.attach()
    wait_health(rig, "hot", healthy=True)
    wait_for(lambda: (rig / "ckpt").stat().st_size == len(b"old"), "the kernel to be told", timeout=10)
    assert_torn_save_is_set_aside(rig)


def test_nor_does_one_that_came_after_the_mount(rig):
    rig.cold.put({"ckpt": b"old"})
    disks, _ = mount_on_three_disks(rig, writeback_delay=NEVER)
    rig.demote()
    rig.umount()
    disks[1].detach()
    rig.mount()
    disks[1].attach()
    wait_drive(rig, 1, healthy=True)
    for number in 0, 2:
        rig.tierfs("drain", rig.drives["hot"][number], rig.mnt)
    overwrite_with_half_on_disk(rig, disks[1])
    rig.kill()
    disks[1].detach()
    disks[1].attach()
    rig.mount()
    assert_torn_save_is_set_aside(rig)
