"""Sequences that lose data unless a rule stops them; docs/architecture.md has the table."""

import contextlib
import errno
import os

import pytest

from disks import FlashDisk, bind, block
from rig import NEVER
from support import (
    CHUNK, DIRECTORY, Repeating, assert_same, assert_tree, fails_with, opened, pattern, read_tree, run,
    sync_path, wait_for, write_synced,
)


@pytest.mark.directory_only
@pytest.mark.parametrize("how", ["save-then-remove", "rename"])
def test_a_cold_delete_waits_for_the_upload_before_it(rig, how):
    rig.mount({"old/ckpt1": b"one", "new": DIRECTORY})
    unblock = block(rig, "new")
    if how == "rename":
        (rig / "old/ckpt1").rename(rig / "new/ckpt2")
    else:
        write_synced(rig / "new/ckpt2", b"one")
        (rig / "old/ckpt1").unlink()
    (rig / "later").write_bytes(b"later")
    wait_for(lambda: rig.cold.read("later"), "a change queued after the delete")
    wait_for(lambda: any(entry["attempts"] >= 2 for entry in rig.peek()["failing"]), "a second attempt")
    assert rig.cold.read("old/ckpt1") == b"one"
    unblock()
    rig.flush()
    assert_tree(rig.cold.tree(), {"old": DIRECTORY, "new/ckpt2": b"one", "later": b"later"})


def test_the_cold_tier_always_has_a_checkpoint(rig):
    def watch():
        # Upwards, so that a handover from one to the next cannot slip between two looks.
        assert any(rig.cold.read(f"ckpt{n}") for n in range(6))

    rig.mount({"ckpt0": b"first"})
    with Repeating(watch):
        for n in range(1, 6):
            write_synced(rig / f"ckpt{n}", pattern(n, 4 * CHUNK))
            (rig / f"ckpt{n - 1}").unlink()
            wait_for(lambda: rig.cold.read(f"ckpt{n - 1}") is None, "the delete")
    assert list(rig.cold.tree()) == ["ckpt5"]


def test_a_cold_key_is_kept_while_another_name_needs_it(rig):
    rig.mount({"a": b"first", "x": b"x", "y": b"y", "z": b"z"}, writeback_delay=NEVER)
    for old, new in ["ab", "xt", "yx", "zy", "tz"]:
        (rig / old).rename(rig / new)
    (rig / "a").write_bytes(b"second")
    rig.flush("a")
    rig.flush("x")
    expected = {"a": b"second", "b": b"first", "x": b"y", "y": b"z", "z": b"x"}
    assert_tree(read_tree(rig.mnt), expected)
    rig.flush()
    assert_tree(rig.cold.tree(), expected)


@pytest.mark.parametrize("look_first", [False, True], ids=["flushed-unlisted", "read-first"])
def test_renaming_a_tree_that_was_never_listed(rig, look_first):
    rig.mount({"A/sub/deep/f": b"f", "A/g": b"g"}, options=["no_scan"], writeback_delay=NEVER)
    (rig / "A").rename(rig / "B")
    (rig / "A/sub").mkdir(parents=True)
    expected = {"B/sub/deep/f": b"f", "B/g": b"g", "A/sub": DIRECTORY}
    if look_first:
        assert_tree(read_tree(rig.mnt), expected)
    rig.flush()
    assert_tree(rig.cold.tree(), expected)
    assert_tree(read_tree(rig.mnt), expected)


def test_changes_to_an_unlisted_directory_see_what_it_holds(rig):
    tree = {"a/f": b"f", "b/f": b"f", "c/f": b"f", "hollow": DIRECTORY}
    rig.mount(tree, options=["no_scan"])
    with fails_with(errno.ENOTEMPTY):
        (rig / "a").rmdir()
    with fails_with(errno.ENOTEMPTY):
        (rig / "hollow").rename(rig / "b")
    with fails_with(errno.EEXIST):
        (rig / "c/f").touch(exist_ok=False)
    rig.flush()
    assert_tree(rig.cold.tree(), tree)


def test_refresh_neither_revives_nor_drops_queued_work(rig):
    rig.mount({"removed": b"x", "changed": b"old", "from": b"moved"}, writeback_delay=NEVER)
    (rig / "new").write_bytes(b"new")
    (rig / "changed").write_bytes(b"ours")
    (rig / "removed").unlink()
    (rig / "from").rename(rig / "to")
    assert rig.cold.read("removed") == b"x"
    rig.refresh()
    assert_tree(read_tree(rig.mnt), {"new": b"new", "changed": b"ours", "to": b"moved"})


def test_listings_that_race_with_uploads(rig):
    expected = {f"old{n}": b"old" for n in range(150)}
    rig.mount(expected, writeback_delay="1ms")
    with Repeating(rig.refresh) as refresher:
        for n in range(50):
            expected[f"new{n}"] = expected[f"old{n + 50}"] = pattern(n, 100)
            (rig / f"new{n}").write_bytes(pattern(n, 100))
            (rig / f"old{n + 50}").write_bytes(pattern(n, 100))
            (rig / f"old{n}").unlink()
            del expected[f"old{n}"]
            if n % 5 == 0:
                refresher.wait_rounds(1)
            assert set(os.listdir(rig.mnt)) == expected.keys()
        rig.flush()
        refresher.wait_rounds(2)
    assert_tree(read_tree(rig.mnt), expected)
    assert_tree(rig.cold.tree(), expected)


def test_after_power_loss_unsynced_bytes_do_not_replace_a_cold_object(rig):
    disk = FlashDisk(rig)
    old = pattern("old", 2 * CHUNK)
    rig.mount({"overwritten": old, "synced": b"old", "clean": old}, writeback_delay=NEVER)
    rig.promote()
    write_synced(rig / "synced", b"new")
    fd = os.open(rig / "overwritten", os.O_WRONLY)
    try:
        os.write(fd, pattern("new", CHUNK))
        write_synced(rig / "created", b"new")
        disk.cut_power()
    finally:
        with contextlib.suppress(OSError):
            os.close(fd)
    disk.reboot()
    rig.mount()
    rig.flush()
    for name, data in {"overwritten": old, "clean": old, "synced": b"new", "created": b"new"}.items():
        assert_same((rig / name).read_bytes(), data, name)
        assert_same(rig.cold.read(name), data, f"cold {name}")
    assert len([path for path in (rig / "lost+found").rglob("*") if path.is_file()]) == 1


@pytest.mark.directory_only
def test_power_loss_never_leaves_a_hollow_copy_or_undoes_a_synced_directory(rig):
    disk = FlashDisk(rig)
    files = {f"d/{n}": pattern(n, 200_000) for n in range(20)}
    rig.mount(files | {"a": b"a"}, writeback_delay=NEVER)
    read_tree(rig / "d")
    wait_for(lambda: rig.flash("files") == len(files), "admission")
    (rig / "a").rename(rig / "b")
    sync_path(rig.mnt)
    disk.cut_power()
    disk.reboot()
    rig.mount()
    assert_tree(read_tree(rig.mnt), files | {"b": b"a"})


def test_an_object_changed_outside_while_open_becomes_a_new_inode(rig):
    rig.mount({"f": b"old bytes"})
    rig.promote()
    with opened(rig / "f") as fd:
        rig.cold.put({"f": b"new and longer"})
        rig.refresh()
        assert (rig / "f").read_bytes() == b"new and longer"
        assert (rig / "f").stat().st_ino != os.fstat(fd).st_ino
        assert os.pread(fd, 100, 0) == b"old bytes"


@pytest.mark.directory_only
def test_the_cold_disk_is_unmounted_while_we_run(rig):
    disk = rig.root / "disk"
    disk.mkdir()
    bind(disk, rig.cold.path)
    rig.mount({"d/f": b"f"}, writeback_delay=NEVER)
    rig.wait_scanned()
    (rig / "new").write_bytes(b"new")
    run("umount", "--lazy", rig.cold.path)
    assert rig.cold.address in rig.refresh(expect=1).stderr
    rig.flush(timeout="1s", expect=1)
    assert not rig.tier("cold")["healthy"]
    assert os.listdir(rig.cold.path) == [] and os.listdir(rig / "d") == ["f"]
    bind(disk, rig.cold.path)
    rig.flush()
    assert_tree(rig.cold.tree(), {"d/f": b"f", "new": b"new"})


def test_flush_uploads_a_snapshot_of_an_open_log(rig):
    rig.mount()
    with opened(rig / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND) as fd:
        for lines in 1, 2:
            os.write(fd, b"line\n")
            rig.flush()
            assert rig.cold.read("log") == b"line\n" * lines
        os.write(fd, b"end\n")
    wait_for(lambda: rig.cold.read("log") == b"line\nline\nend\n", "the last line")


def test_a_timer_uploads_an_open_log_but_spares_a_finished_file(rig):
    rig.mount({"ckpt": b"finished"}, snapshot_after="300ms")
    with opened(rig / "ckpt", os.O_WRONLY | os.O_TRUNC) as checkpoint:
        os.write(checkpoint, b"half")
        with opened(rig / "log", os.O_WRONLY | os.O_CREAT) as log:
            for lines in 1, 2:
                os.write(log, b"line\n")
                wait_for(lambda: rig.cold.read("log") == b"line\n" * lines, "a snapshot")
        assert rig.cold.read("ckpt") == b"finished"


@pytest.mark.once
def test_a_name_that_is_removed_while_its_link_is_being_sent_stays_gone(rig):
    names = [str(number) for number in range(100)]
    rig.mount({f"old/{name}": b"first" for name in names} | {"new": DIRECTORY}, writeback_delay=NEVER)
    for name in names:
        os.link(rig / "old" / name, rig / "new" / name)
    flush = rig.spawn(rig.binary, "flush", rig / "new")
    wait_for(lambda: os.listdir(rig.cold.path / "new"), "the first link to be sent")
    (rig / "old").rename(rig / "moved")
    assert flush.wait() == 0
    for name in names:
        (rig / "moved" / name).unlink()
        (rig / "new" / name).write_bytes(b"second")
    (rig / "moved").rmdir()
    rig.flush()
    assert_tree(rig.cold.tree(), {f"new/{name}": b"second" for name in names})
