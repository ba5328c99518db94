"""On a directory store, the cold tier follows a renamed tree with one rename of its own."""

import os
import signal
import subprocess

import pytest

import cuts
from disks import bind
from rig import NEVER, is_stopped
from support import (
    DIRECTORY, EXCHANGE, Link, Repeating, assert_tree, dataset, opened, read_tree, rename2, wait_for,
    write_tree,
)

pytestmark = pytest.mark.once
FILES = dataset("a", 600, 10, classes=2) | {"a/link": Link("c0"), "a/empty": DIRECTORY, "a/c0/deep/f": b"f"}


def moved(tree, old, new):
    return {new + path.removeprefix(old) if f"{path}/".startswith(f"{old}/") else path: value
            for path, value in tree.items()}


def mount(rig, tree=FILES, **settings):
    """Returns the inode number of the cold `a`, which only a rename can give to another name."""
    rig.mount(tree, writeback_delay=NEVER, **settings)
    rig.undo.enter_context(opened(rig.cold.path / "a"))
    return cold_inode(rig, "a")


def cold_inode(rig, name):
    return (rig.cold.path / name).stat().st_ino


def requests(rig):
    return rig.tier("cold")["requests"]


def assert_settles_as(rig, expected):
    rig.flush()
    assert_tree(rig.cold.tree(), expected)
    rig.refresh()
    rig.demote()
    assert_tree(read_tree(rig.mnt), expected)
    rig.tierfs("fsck", rig.mnt)


@pytest.mark.parametrize("scan", [True, False])
def test_a_tree_moves_with_a_few_calls_to_the_cold_tier(rig, scan):
    inode = mount(rig, scan=scan)
    if scan:
        rig.wait_scanned()
    before = requests(rig)
    (rig / "new/parent").mkdir(parents=True)
    (rig / "a").rename(rig / "new/parent/b")
    rig.flush()
    assert requests(rig) - before < 30
    assert cold_inode(rig, "new/parent/b") == inode
    assert_settles_as(rig, moved(FILES, "a", "new/parent/b"))


def test_unflushed_changes_in_a_moved_tree_follow(rig):
    inode = mount(rig)
    rig.wait_scanned()
    (rig / "a/c0/00000").write_bytes(b"changed before")
    (rig / "a/c0/00002").unlink()
    (rig / "a/c0/00004").rename(rig / "out")
    (rig / "a/c0/00006").chmod(0o600)
    (rig / "a/c0/deep").rename(rig / "a/c1/deep")
    os.link(rig / "a/c0/00008", rig / "a/second")
    with opened(rig / "a/log", os.O_WRONLY | os.O_CREAT) as log:
        os.write(log, b"open")
        (rig / "a").rename(rig / "b")
        write_tree(rig.mnt, {"b/c1/00001": b"changed after", "b/c1/new": b"new", "a/c1/00003": b"old name"})
        (rig / "b/c1/00005").unlink()
        expected, before = read_tree(rig.mnt), requests(rig)
        rig.flush()
    assert requests(rig) - before < 100
    assert cold_inode(rig, "b") == inode
    assert (rig.cold.path / "b/c0/00006").stat().st_mode & 0o777 == 0o600
    assert_settles_as(rig, expected)


@pytest.mark.parametrize("steps", ["a>b b>c", "a>t x>a t>x", "x>old a>x", "a>b b/c0>c", "a/c0>c a>b",
                                   "a>x/a x>y", "a>b b>a"])
def test_renames_in_a_row_each_cost_one(rig, steps):
    expected = FILES | dataset("x", 100, 10)
    mount(rig, expected)
    rig.wait_scanned()
    before = requests(rig)
    for old, new in (step.split(">") for step in steps.split()):
        (rig / old).rename(rig / new)
        expected = moved(expected, old, new)
    rig.flush()
    assert requests(rig) - before < 40
    assert_settles_as(rig, expected)


def test_readers_of_a_tree_see_no_error_while_it_moves(rig):
    mount(rig, sections={"rule uncached": {"match": "**", "never": "hot, warm"}})
    with opened(rig / "a/c1") as folder:
        def read():
            for name in sorted(os.listdir(folder))[::10]:
                with open(os.open(name, os.O_RDONLY, dir_fd=folder), "rb") as file:
                    assert file.read() == FILES[f"a/c1/{name}"]

        with Repeating(read) as reader, Repeating(rig.refresh):
            for old, new in zip("abcde", "bcdef"):
                reader.wait_rounds(1)
                (rig / old).rename(rig / new)
                rig.flush()
    assert_settles_as(rig, moved(FILES, "a", "f"))


def test_a_rebuilt_index_still_finds_the_copies_of_a_moved_tree(rig):
    mount(rig, {"a/f": b"f"})
    rig.promote()
    (rig / "a").rename(rig / "b")
    rig.flush()
    assert b"b/f" in os.getxattr(rig.copies("hot")[0], "user.tfs")


SMALL = {"a/f": b"f", "a/sub/g": b"g", "x/h": b"h"}


@pytest.mark.parametrize("dataset_path", ["a", "a/sub"])
def test_a_version_in_the_tree_keeps_its_bytes(rig, dataset_path):
    mount(rig, SMALL)
    rig.tierfs("dataset", "create", rig / dataset_path, "v1")
    frozen = read_tree(rig / dataset_path)
    (rig / "a").rename(rig / "b")
    assert_settles_as(rig, moved(SMALL, "a", "b"))
    rig.umount()
    rig.wipe("hot", "warm")
    rig.mount({dataset_path: DIRECTORY})
    assert_tree(read_tree(rig / f"{dataset_path}@v1"), frozen)


def test_a_tree_moves_file_by_file_into_another_filesystem(rig):
    (rig.root / "other").mkdir()
    bind(rig.root / "other", rig.cold.path / "x")
    mount(rig, SMALL)
    (rig / "a").rename(rig / "x/b")
    assert_settles_as(rig, moved(SMALL, "a", "x/b"))


def test_trees_that_are_exchanged_move_file_by_file(rig):
    mount(rig, SMALL)
    rename2(rig / "a", rig / "x", EXCHANGE)
    assert_settles_as(rig, {"x/f": b"f", "x/sub/g": b"g", "a/h": b"h"})


def test_a_tree_joins_a_directory_that_was_made_outside(rig):
    mount(rig, SMALL)
    rig.wait_scanned()
    (rig / "a").rename(rig / "b")
    rig.cold.put({"b/theirs": b"theirs"})
    assert_settles_as(rig, moved(SMALL, "a", "b") | {"b/theirs": b"theirs"})


def stop_while_moving(rig, point):
    cuts.need_crash_points()
    write_tree(rig.root / "passed", dict.fromkeys(cuts.NAMES - {point}, b""))
    rig.environment["TIERFS_CRASH_ONCE"] = str(rig.root / "passed")
    mount(rig)
    (rig / "a").rename(rig / "b")
    worker = rig.peek()["pid"]
    flush = rig.spawn(rig.binary, "flush", rig.mnt, stderr=subprocess.DEVNULL)
    wait_for(lambda: f"crash point {point}" in rig.log() and is_stopped(worker), "the rename")
    cuts.stop(flush)
    return worker


@pytest.mark.parametrize("point, made",
                         [("tree.begun", "b"), ("directory.renamed", "a"), ("tree.rekeying", "a")])
def test_after_a_crash_the_other_name_is_made_outside(rig, point, made):
    stop_while_moving(rig, point)
    rig.kill()
    rig.cold.put({f"{made}/theirs": b"theirs"})
    rig.mount()
    assert_settles_as(rig, moved(FILES, "a", "b") | {f"{made}/theirs": b"theirs"})


def test_a_new_worker_finishes_a_rename_once_the_cold_tier_is_back(rig):
    worker = stop_while_moving(rig, "directory.renamed")
    away = rig.cold.path.rename(rig.root / "away")
    rig.expected_restarts = 1
    os.kill(worker, signal.SIGKILL)
    wait_for(lambda: "wait until their rename can be finished" in rig.log(), "the new worker")
    away.rename(rig.cold.path)
    assert_tree(read_tree(rig.mnt), moved(FILES, "a", "b"))
    assert_settles_as(rig, moved(FILES, "a", "b"))
