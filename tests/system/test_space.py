"""Writing more than flash holds."""

import errno
import os

import pytest

from disks import FlashDisk, block
from support import (
    DIRECTORY, KIB, MIB, assert_same, assert_tree, dataset, fails_with, opened, pattern, read_tree, run,
    wait_for, write_tree,
)


def test_a_job_writes_many_times_the_size_of_flash(rig):
    rig.mount(hot=4 * MIB, warm=4 * MIB)
    files = dataset("out", 100, 512 * KIB)
    for name, data in files.items():
        write_tree(rig.mnt, {name: data})
        assert rig.flash("used_bytes") <= 10 * MIB  # Capacities are soft for files being written.
    rig.flush()
    assert_tree(rig.cold.tree(), files)
    assert_tree(read_tree(rig.mnt), files)


@pytest.mark.directory_only
def test_clean_copies_make_room_for_a_growing_file(rig):
    rig.mount(dataset("d", 32, 256 * KIB), hot=8 * MIB, warm=None)
    rig.promote()
    with opened(rig / "f", os.O_WRONLY | os.O_CREAT) as fd:
        os.write(fd, bytes(6 * MIB))
        wait_for(lambda: sum(tier == "hot" for tier in rig.tiers("d").values()) <= 8, "eviction")


@pytest.mark.directory_only
def test_one_file_larger_than_flash(rig):
    data = pattern("f", 12 * MIB)
    rig.mount(hot=4 * MIB, warm=None)
    (rig / "f").write_bytes(data)
    rig.flush()
    wait_for(lambda: rig.flash("used_bytes") <= 4 * MIB, "flash to return to its capacity")
    assert_same((rig / "f").read_bytes(), data)


@pytest.mark.directory_only
def test_unflushed_data_spills_to_warm_then_makes_writers_wait(rig):
    clean, files = dataset("clean", 8, 512 * KIB), dataset("out", 24, 512 * KIB, classes=1)
    write_tree(rig.root / "source", files)
    rig.mount(clean | {"out/c0": DIRECTORY}, hot=4 * MIB, warm=4 * MIB)
    unblock = block(rig, "out/c0")
    writer = rig.spawn("cp", *sorted((rig.root / "source/out/c0").iterdir()), rig / "out/c0")
    wait_for(lambda: rig.peek()["unflushed_bytes"] >= 6 * MIB, "both tiers to take writes")
    assert min(rig.tier(tier)["used_bytes"] for tier in ("hot", "warm")) >= 2 * MIB
    for name in list(clean) * 5:
        assert_same((rig / name).read_bytes(), clean[name])
    assert writer.poll() is None and rig.flash("used_bytes") <= 10 * MIB
    unblock()
    assert writer.wait(90) == 0
    rig.flush()
    assert_tree(rig.cold.tree(), clean | files)


@pytest.mark.directory_only
def test_a_full_flash_disk_is_enospc_and_passes(rig):
    FlashDisk(rig, size=300 * MIB)
    rig.mount({"f": b"f"}, warm=None)
    with fails_with(errno.ENOSPC), opened(rig / "huge", os.O_WRONLY | os.O_CREAT) as fd:
        for _ in range(300):
            os.write(fd, bytes(MIB))
    (rig / "huge").unlink()
    (rig / "after").write_bytes(b"after")
    rig.flush()
    rig.remount()
    assert_tree(read_tree(rig.mnt), {"f": b"f", "after": b"after"})


@pytest.mark.once
def test_a_full_cold_disk_loses_nothing(rig):
    run("mount", "-t", "tmpfs", "-o", "size=2M", "cold", rig.cold.path)
    data = pattern("f", 4 * MIB)
    rig.mount({"f": b"old"})
    (rig / "f").write_bytes(data)
    assert "No space" in rig.flush(expect=1).stderr
    assert rig.cold.read("f") == b"old" and not rig.where("f")["flushed"]
    run("mount", "-o", "remount,size=16M", rig.cold.path)
    rig.flush()
    assert_same(rig.cold.read("f"), data)
