"""A mount tells a disk that is away from a wiped one, and a new container from a power cut."""

import os
import shutil

import pytest

from disks import Disk, FlashDisk, bind
from rig import NEVER
from support import MIB, opened, run, write_synced

pytestmark = pytest.mark.once


def doctor(rig, expect):
    return rig.tierfs("doctor", *rig.mount_arguments()[1:], expect=expect).stdout


def keep_state_in_memory(rig):
    """fsync and flush wait only a second for the tier record, and a busy disk can take longer to sync it."""
    state = rig.environment["TIERFS_STATE_DIR"]
    os.mkdir(state)
    run("mount", "-t", "tmpfs", "-o", "mode=0700", "tmpfs", state)


@pytest.mark.parametrize("index_elsewhere", [False, True])
def test_an_empty_hot_directory_does_not_bring_back_an_old_checkpoint(rig, index_elsewhere):
    rig.index = rig.root / "index" if index_elsewhere else None
    keep_state_in_memory(rig)
    rig.mount({"ckpt": b"old"}, writeback_delay=NEVER)
    write_synced(rig / "ckpt", b"new")
    rig.kill()
    away = rig.hot.rename(rig.root / "away")
    rig.hot.mkdir()
    for message in rig.refused_mount(), doctor(rig, expect=1):
        assert ": ckpt." in message and "--discard-unflushed" in message
    assert not os.listdir(rig.hot)

    away.rename(rig.hot)
    rig.mount()
    assert (rig / "ckpt").read_bytes() == b"new"
    rig.flush()
    rig.kill()
    rig.wipe("hot", "warm")
    doctor(rig, expect=0)
    rig.mount()
    assert (rig / "ckpt").read_bytes() == b"new"


def test_lost_changes_can_be_given_up_and_scratch_files_need_not_be(rig):
    scratch = {"rule scratch": {"match": "tmp/**", "writeback_delay": "never"}}
    rig.mount({"ckpt": b"old"}, writeback_delay=NEVER, sections=scratch)
    (rig / "ckpt").unlink()
    rig.umount()
    rig.wipe("hot")
    assert "ckpt" in rig.refused_mount()
    rig.mount(flags=["--discard-unflushed"])
    assert (rig / "ckpt").read_bytes() == b"old"
    (rig / "tmp").mkdir()
    rig.flush()
    write_synced(rig / "tmp/scratch", b"x")
    rig.umount()
    rig.wipe("hot")
    rig.mount(flags=[])


def test_a_tier_is_not_made_again_on_the_disk_below(rig):
    flash = FlashDisk(rig)
    rig.mount({"a": b"a"})
    rig.umount()
    flash.detach()
    for message in rig.refused_mount(), doctor(rig, expect=1):
        assert f"was on a disk at {flash.path}, which is not mounted" in message
    assert not os.listdir(flash.path)

    Disk(rig, "flash", 512 * MIB)  # Formatted anew, as a cloud's is.
    rig.mount()
    rig.umount()
    flash.detach()
    rig.mount(flags=["--discard-unflushed"])
    assert (rig / "a").read_bytes() == b"a"


@pytest.mark.parametrize("filesystem", ["ext4", "xfs", "btrfs"])
def test_a_new_container_is_no_power_cut_but_a_new_superblock_is(rig, filesystem):
    if not shutil.which(f"mkfs.{filesystem}"):
        pytest.skip(f"needs mkfs.{filesystem}")
    image, disk, volume = rig.root / "image", rig.root / "disk", rig.root / "volume"
    run("truncate", "-s", "400M", image)
    run(f"mkfs.{filesystem}", "-q", image)
    disk.mkdir()
    run("mount", "-o", "loop", image, disk)
    bind(disk, volume)
    rig.hot, rig.warm = volume / "hot", volume / "warm"
    rig.mount({"log": b"old"}, writeback_delay=NEVER)

    def overwrite_and_die():
        with opened(rig / "log", os.O_WRONLY | os.O_TRUNC) as fd:
            os.write(fd, b"unsynced")
            rig.kill()
        run("umount", volume)

    overwrite_and_die()
    bind(disk, volume)  # A container's mounts are its own.
    rig.mount()
    assert (rig / "log").read_bytes() == b"unsynced"
    assert os.listdir(rig.mnt) == ["log"]

    overwrite_and_die()
    run("umount", disk)
    run("mount", "-o", "loop", image, disk)
    bind(disk, volume)
    rig.mount()
    assert (rig / "log").read_bytes() == b"old" and os.listdir(rig / "lost+found")
