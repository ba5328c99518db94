"""The daemon is killed, or loses power, and the next mount serves the right bytes."""

import os
import random
import shutil
import signal
import subprocess

import pytest

import cuts
import kills
import mixed
from cuts import need_crash_points, stop
from disks import FlashDisk
from rig import NEVER, is_stopped
from support import (
    CHUNK, DIRECTORY, KIB, Link, assert_same, assert_tree, dataset, opened, read_tree, wait_for,
    write_synced, write_tree,
)

FILES = dataset("d", 30, 60 * KIB) | dataset("large", 2, 5 * CHUNK + 1)
CHURN = """while "$0" promote --to warm "$1" && "$0" promote "$1" && "$0" demote "$1" &&
    cat "$1"/large/*/* "$1"/d/*/*; do :; done"""


def stop_at(rig, point):
    """From the next mount."""
    need_crash_points()
    write_tree(rig.root / "passed", dict.fromkeys(cuts.NAMES - {point}, b""))
    rig.environment["TIERFS_CRASH_ONCE"] = str(rig.root / "passed")


@pytest.mark.also_with_defaults
def test_sigkill_during_migration(rig):
    chance = random.Random(1)
    rig.mount(FILES)
    for _ in range(5):
        goal = rig.flash("written_bytes") + chance.randrange(1, 30 * CHUNK)
        churn = rig.spawn("sh", "-c", CHURN, rig.binary, rig.mnt, stdout=subprocess.DEVNULL)
        wait_for(lambda: rig.flash("written_bytes") >= goal, "migration to get going")
        rig.kill()
        stop(churn)
        rig.mount()
        assert_tree(read_tree(rig.mnt), FILES)
    rig.demote_everything()
    wait_for(lambda: not rig.copies("hot") + rig.copies("warm"), "stray copies to be swept")
    assert rig.flash("used_bytes") == 0
    assert_tree(rig.cold.tree(), FILES)


@pytest.mark.once
def test_sigkill_during_the_scan(rig):
    files = {f"d{n % 100}/{n}": b"" for n in range(5000)}
    rig.mount(files)
    rig.kill()
    rig.mount()
    rig.wait_scanned()
    assert rig.status()["files"] == len(files)
    assert {str(path.relative_to(rig.mnt)) for path in rig.mnt.glob("*/*")} == files.keys()


@pytest.mark.also_with_defaults
def test_synced_changes_survive_sigkill(rig):
    rig.mount({"replaced": b"old", "removed": b"old", "d/moved": b"moved"}, writeback_delay=NEVER)
    (rig / "removed").unlink()
    (rig / "d").rename(rig / "e")
    write_synced(rig / "replaced", b"new")
    write_synced(rig / "new", b"new")
    rig.kill()
    rig.mount(writeback_delay="100ms")
    expected = {"replaced": b"new", "new": b"new", "e/moved": b"moved"}
    assert_tree(read_tree(rig.mnt), expected)
    rig.flush()
    assert_tree(rig.cold.tree(), expected)


@pytest.mark.also_with_defaults
def test_open_files_survive_the_death_of_the_worker(rig):
    rig.mount(FILES)
    name = "large/c0/00000"
    with opened(rig / name) as reader, opened(rig / "log", os.O_WRONLY | os.O_CREAT) as writer:
        os.write(writer, b"before ")
        rig.kill_worker()
        os.write(writer, b"after")
        assert_same(os.pread(reader, 6 * CHUNK, 0), FILES[name])
    rig.flush()
    assert rig.cold.read("log") == b"before after"


@pytest.mark.once
@pytest.mark.timeout(600)
@pytest.mark.also_with_defaults
def test_a_power_cut_at_each_crash_point(rig):
    need_crash_points()
    sweep = cuts.Sweep(rig, ["index", "hot", "cold"])
    assert sweep.at_each_name() >= sweep.names


@pytest.mark.once
@pytest.mark.timeout(600)
def test_a_power_cut_at_each_crash_point_with_three_drives(rig):
    need_crash_points()
    sweep = cuts.Sweep(rig, ["hot", "second", "third"])
    assert sweep.at_each_name() >= sweep.names


@pytest.mark.once
@pytest.mark.also_with_defaults
def test_a_power_cut_just_after_an_unsynced_file_replaced_the_cold_one(rig):
    disk = FlashDisk(rig)
    rig.index = rig.root / "index"  # Or its syncs would carry the copy along.
    stop_at(rig, "upload.sent")
    rig.mount({"f": b"old"})
    (rig / "f").write_bytes(b"new")
    wait_for(lambda: "crash point upload.sent" in rig.log(), "the upload")
    disk.cut_power()
    disk.reboot()
    del rig.environment["TIERFS_CRASH_ONCE"]
    rig.mount(writeback_delay=NEVER)
    assert_tree(read_tree(rig.mnt), {"f": b"new"})


@pytest.mark.once
@pytest.mark.parametrize("made", [{"d/sub": DIRECTORY}, {"d/f": b"f"}, {"d/s": Link("f")}],
                         ids=["directory", "file", "symlink"])
def test_what_was_written_back_but_not_recorded_can_still_be_removed(rig, made):
    remove_before_it_is_recorded(rig, made)


@pytest.mark.once
def test_a_directory_that_was_not_recorded_can_be_removed_from_a_tree_with_a_version(rig):
    rig.mount({"d": DIRECTORY})
    rig.tierfs("dataset", "create", rig / "d", "v1")
    rig.umount()
    remove_before_it_is_recorded(rig, {"d/sub": DIRECTORY})


def remove_before_it_is_recorded(rig, made):
    stop_at(rig, "upload.sent")
    rig.mount({"d": DIRECTORY}, writeback_delay=NEVER)
    rig.wait_scanned()
    write_tree(rig.mnt, made)
    worker = rig.peek()["pid"]
    flush = rig.spawn(rig.binary, "flush", rig / next(iter(made)), stderr=subprocess.DEVNULL)
    wait_for(lambda: "crash point upload.sent" in rig.log(), "the upload")
    wait_for(lambda: is_stopped(worker), "the worker to stop")
    assert_tree(rig.cold.tree(), made)
    away = rig.cold.path.rename(rig.root / "away")  # So that the next worker cannot put it right at once.
    rig.expected_restarts = 1
    os.kill(worker, signal.SIGKILL)
    shutil.rmtree(rig / "d")
    away.rename(rig.cold.path)
    stop(flush)
    rig.flush()
    assert not rig.cold.tree() and not os.listdir(rig.mnt)


@pytest.mark.once
@pytest.mark.also_with_defaults
def test_a_new_worker_at_each_crash_point(rig):
    need_crash_points()
    sweep = cuts.Sweep(rig, [])
    assert sweep.replacing_the_worker() >= sweep.names - {"recover.unflushed", "sync.tiers"}


@pytest.mark.also_with_defaults
def test_kills_under_load(rig):
    kills.run(rig, count=6, seed=1)


@pytest.mark.s3_only
@pytest.mark.also_with_defaults
def test_mixed_work_with_migration_and_faults(rig):
    mixed.run(rig, seconds=5, seed=1, rest_s=0.02)
