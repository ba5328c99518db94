"""Changes reach the cold tier by themselves."""

import os
import time

import pytest

from disks import block
from rig import NEVER
from support import (
    DIRECTORY, MIB, Link, Repeating, assert_same, assert_tree, opened, pattern, read_tree, wait_for,
    with_parents, write_tree,
)


def wait_settled(rig):
    rig.wait_closed()
    rig.wait_status(unflushed_files=0, queued_changes=0)


def test_every_kind_of_change_follows_unasked(rig):
    rig.mount({"gone": b"x", "tree/gone": b"x", "old/name": b"moved"})
    new = {"a/b/file": b"new", "hollow": DIRECTORY, "link": Link("a/b/file")}
    write_tree(rig.mnt, new)
    (rig / "gone").unlink()
    (rig / "tree/gone").unlink()
    (rig / "tree").rmdir()
    (rig / "old").rename(rig / "new")
    wait_settled(rig)
    assert_tree(rig.cold.tree(), new | {"new/name": b"moved"})
    assert rig.where("a/b/file")["flushed"] and rig.where("a/b/file")["tier"] == "hot"
    rig.umount()
    rig.wipe("hot", "warm")
    rig.mount()
    assert_tree(read_tree(rig.mnt), new | {"new/name": b"moved"})


@pytest.mark.once
def test_the_delay_runs_from_the_last_writer(rig):
    rig.mount(writeback_delay="1s")
    with opened(rig / "f", os.O_WRONLY | os.O_CREAT) as fd:
        os.write(fd, b"data")
        (rig / "later").write_bytes(b"later")
        wait_for(lambda: rig.cold.read("later"), "a file that was closed")
        assert rig.cold.read("f") is None
        closed = time.monotonic()
    assert wait_for(lambda: rig.cold.read("f"), "the upload") == b"data"
    assert time.monotonic() - closed >= 0.95


@pytest.mark.directory_only
def test_mode_owner_and_mtime_arrive_and_links_become_separate_files(rig):
    rig.mount({"untouched": b"bytes"})
    write_tree(rig.mnt, {"d/f": b"f"})
    os.link(rig / "d/f", rig / "twin")
    for name in "d/f", "d", "untouched":
        wait_settled(rig)  # Putting a file in a cold directory changes the directory's mtime.
        os.chown(rig / name, 1234, 5678)
        os.chmod(rig / name, 0o750)
        os.utime(rig / name, ns=(0, 1_500_000_000_123_456_789))
    wait_settled(rig)
    for name in "d/f", "twin", "d", "untouched":
        seen = (rig.cold.path / name).stat()
        assert (seen.st_mode & 0o7777, seen.st_uid, seen.st_gid) == (0o750, 1234, 5678), name
        assert seen.st_mtime_ns == 1_500_000_000_123_456_789, name
    assert not (rig.cold.path / "twin").samefile(rig.cold.path / "d/f")


def test_a_file_is_replaced_in_one_step(rig):
    versions = [pattern(n, 3 * MIB + n) for n in range(6)]
    rig.mount({"f": versions[0]})

    def watch():
        whole = rig.cold.read("f") in versions
        assert whole, "the cold tier held a torn file, or none"

    with Repeating(watch) as watcher:
        for data in versions[1:]:
            (rig / "f").write_bytes(data)
            wait_settled(rig)
            watcher.wait_rounds(1)
    assert_same(rig.cold.read("f"), versions[-1])


def test_a_write_during_an_upload_is_not_lost(rig):
    data = bytearray(pattern("f", 8 * MIB))
    rig.mount(writeback_delay="1ms")
    (rig / "f").write_bytes(data)
    for n in range(60):
        with opened(rig / "f", os.O_WRONLY) as fd:
            os.pwrite(fd, b"edit", n * 4)
        data[n * 4:n * 4 + 4] = b"edit"
        rig.where("f")
    wait_settled(rig)
    assert_same(rig.cold.read("f"), bytes(data))
    assert rig.status()["conflicts"] == 0


def test_a_short_lived_file_is_never_sent(rig):
    rig.mount(writeback_delay=NEVER)
    (rig / "scratch").write_bytes(bytes(MIB))
    (rig / "scratch").unlink()
    (rig / "f.tmp").write_bytes(b"final")
    (rig / "f.tmp").rename(rig / "f")
    rig.tierfs("policy", "set", rig.mnt, "mount.writeback_delay=100ms")
    wait_settled(rig)
    assert rig.cold.tree() == {"f": b"final"}
    assert rig.tier("cold")["written_bytes"] == len(b"final")


def test_a_file_opened_for_writing_but_unchanged_is_not_sent(rig):
    rig.mount({"cold": b"cold", "hot": b"hot"})
    rig.promote("hot")
    before = {name: (rig.cold.version(name), (rig / name).stat().st_mtime_ns) for name in ("cold", "hot")}
    for name in before:
        with open(rig / name, "r+b") as file:
            assert file.read() == name.encode()
    wait_settled(rig)
    rig.flush()
    assert {name: (rig.cold.version(name), (rig / name).stat().st_mtime_ns) for name in before} == before
    assert rig.tier("cold")["written_bytes"] == 0


def test_a_change_that_keeps_size_and_mtime_is_sent(rig):
    rig.mount({"f": b"old"})
    before = (rig / "f").stat()
    with opened(rig / "f", os.O_WRONLY) as fd:
        os.write(fd, b"new")
        os.utime(fd, ns=(before.st_atime_ns, before.st_mtime_ns))
    wait_settled(rig)
    assert rig.cold.read("f") == b"new"


def test_a_rename_moves_no_bytes_through_this_node(rig):
    data = pattern("f", 2 * MIB)
    rig.mount({"a/f": data})
    (rig / "a").rename(rig / "b")
    rig.flush()
    assert_tree(rig.cold.tree(), {"b/f": data})
    assert rig.tier("cold")["read_bytes"] == rig.flash("written_bytes") == 0


def test_unmounting_keeps_the_queue(rig):
    rig.mount({"gone": b"x"}, writeback_delay=NEVER)
    write_tree(rig.mnt, {"d/f": b"f"})
    (rig / "gone").unlink()
    rig.remount(writeback_delay="100ms")
    wait_settled(rig)
    assert rig.cold.tree() == with_parents({"d/f": b"f"})


@pytest.mark.directory_only
def test_a_failing_upload_is_shown_retried_and_blocks_no_other(rig):
    rig.mount({"stuck": DIRECTORY, "free": DIRECTORY})
    unblock = block(rig, "stuck")
    (rig / "stuck/f").write_bytes(b"stuck")
    wait_for(lambda: any(entry["attempts"] >= 2 for entry in rig.peek()["failing"]), "a second attempt")
    status = rig.status()
    [failing] = status["failing"]
    assert status["failing_count"] == 1 and failing["path"].endswith("stuck/f")
    assert "not permitted" in failing["error"] and "not permitted" in rig.tierfs("status", rig.mnt).stdout
    (rig / "free/f").write_bytes(b"free")
    wait_for(lambda: rig.cold.read("free/f"), "an unrelated upload")
    rig.flush("free")
    assert "stuck/f" in rig.flush(expect=1).stderr
    unblock()
    wait_for(lambda: rig.cold.read("stuck/f"), "a retry", timeout=90)
    rig.wait_status(failing_count=0)


@pytest.mark.once
def test_a_removal_does_not_wait_for_a_tree_that_was_renamed_after_it(rig):
    rig.mount({"a/old": b"old", "tree/f": b"f", "stuck": DIRECTORY}, writeback_delay=NEVER)
    block(rig, "stuck")
    (rig / "a/old").unlink()
    (rig / "tree").rename(rig / "stuck/tree")
    rig.flush("a")
    assert (rig.cold.read("a/old"), rig.cold.read("tree/f")) == (None, b"f")
