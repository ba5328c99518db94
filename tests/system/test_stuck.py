"""A change that cannot be made holds up only what depends on it, is reported, and can be taken back (I12)."""

import errno
import os

import pytest

from faults import Filling, Refusing
from rig import NEVER
from s3_proxy import error_reply
from support import (
    DIRECTORY, MIB, Link, assert_same, assert_tree, fails_with, opened, pattern, read_tree, wait_for,
    write_synced, write_tree,
)

GIB = 1024 * MIB


def save_refused(rig, name):
    write_synced(rig / name, name.encode())
    wait_for(lambda: name in [item["path"] for item in rig.peek()["failing"]], "the refusal")


def assert_drains_to(rig, tree):
    rig.flush()
    rig.wait_status(queued_changes=0, unflushed_files=0, failing_count=0, held_count=0)
    assert_tree(rig.cold.tree(), tree)
    assert_tree(read_tree(rig.mnt), tree)


def rotate_beside_a_refused_file(rig):
    save_refused(rig, "ds/labels.cache")
    write_synced(rig / "runs/ckpt2", b"two")
    (rig / "runs/ckpt1").unlink()
    wait_for(lambda: rig.cold.read("runs/ckpt1") is None, "the old checkpoint to go", timeout=10)
    (rig / "runs/ckpt2").rename(rig / "runs/previous")
    write_synced(rig / "runs/ckpt2", b"three")
    rig.flush("runs/ckpt2")
    rig.flush("runs")
    write_synced(rig / "runs/large", pattern("large", 9 * MIB))
    rig.wait_closed()
    assert "ds/labels.cache" in rig.flush(expect=1).stderr
    assert rig.where("runs/large")["flushed"], "a flush that fails still sends what it can"
    (rig / "runs/large").unlink()
    (rig / "ds/labels.cache").rename(rig / "runs/labels.cache")
    assert_drains_to(rig, {"ds/f": b"f", "runs/previous": b"two", "runs/ckpt2": b"three",
                           "runs/labels.cache": b"ds/labels.cache"})


def test_a_refused_file_leaves_other_trees_alone(rig):
    cold = Refusing(rig)
    rig.mount({"ds/f": b"f", "runs/ckpt1": b"one"})
    cold.allow_only("runs")
    rotate_beside_a_refused_file(rig)


@pytest.mark.s3_only
def test_so_it_does_with_keys_that_the_server_limits(rig, scope_keys):
    scope_keys("runs/")
    rig.mount({"ds/f": b"f", "runs/ckpt1": b"one"})
    rotate_beside_a_refused_file(rig)


def test_a_known_refusal_fails_calls_at_once_until_it_is_lifted(rig):
    cold = Refusing(rig)
    rig.mount({"d/old": b"old", "d/edited": b"before", "e/f": b"f"}, writeback_delay=NEVER)
    cold.allow_only()
    write_tree(rig.mnt, {"d/new": b"new", "d/spare": b"spare", "d/edited": b"after", "d/sub/deep/f": b"f"})
    assert "move it" in rig.flush(expect=1).stderr

    def assert_refused():
        for call in [
            (rig / "d/more").touch, (rig / "d/dir").mkdir, (rig / "d/old").unlink,
            (rig / "d/sub/deep/g").touch,
            lambda: (rig / "d/old").open("ab"), lambda: os.truncate(rig / "d/old", 1),
            lambda: (rig / "d/old").chmod(0o600), lambda: (rig / "d/old").rename(rig / "e/old"),
            lambda: (rig / "e/f").rename(rig / "d/f"), lambda: (rig / "d/link").symlink_to("old"),
            lambda: os.link(rig / "e/f", rig / "d/f"),
        ]:
            with fails_with(cold.code):
                call()

    assert_refused()
    rig.kill_worker()
    rig.wait_status(failing_count=4)
    assert_refused()
    shown = rig.tierfs("status", rig.mnt).stdout
    assert "d/sub/deep/f waits for d/sub/" in shown and "Way out: move it" in shown and "Refused" in shown
    said = rig.tierfs("doctor", rig.mnt, expect=1).stdout
    assert "waits for d/sub/" in said and "move it" in said

    assert (rig / "d/edited").read_bytes() == b"after"
    (rig / "d/spare").unlink()
    (rig / "d/edited").unlink()
    (rig / "d/new").rename(rig / "d/renamed")
    assert "removing d/edited was undone" in rig.flush(expect=1).stderr
    expected = {"d/old": b"old", "d/edited": b"before", "d/renamed": b"new", "d/sub/deep/f": b"f",
                "e/f": b"f"}
    assert_tree(read_tree(rig.mnt), expected)

    cold.lift()
    wait_for(lambda: rig.cold.read("d/renamed"), "a retry")
    rig.wait_status(failing_count=0, refusing_count=0)
    (rig / "d/more").write_bytes(b"more")
    assert_drains_to(rig, expected | {"d/more": b"more"})


def test_refused_deletes_renames_and_modes_are_undone(rig):
    cold = Refusing(rig)
    tree = {"a/f": b"f", "b/sub/f": b"f", "b/hollow": DIRECTORY, "b/link": Link("sub"), "c/from": b"from",
            "c/onto": b"onto", "d/tree/sub/f": b"f", "d/tree/hollow": DIRECTORY, "e/f": b"f",
            "g/hollow": DIRECTORY}
    rig.mount(writeback_delay=NEVER)
    write_tree(rig.mnt, tree)
    rig.flush()
    cold.allow_only()
    for name in "a/f", "b/sub/f", "b/link":
        (rig / name).unlink()
    for name in "b/sub", "b/hollow", "b":
        (rig / name).rmdir()
    for old, new in ("c/from", "c/onto"), ("d/tree", "d/moved"), ("g/hollow", "g/moved"):
        (rig / old).rename(rig / new)
    (rig / "e/f").chmod(0o600)
    assert "was undone" in rig.flush(expect=1).stderr
    assert_drains_to(rig, tree)
    assert (rig / "e/f").stat().st_mode & 0o777 == 0o644
    assert "renaming d/tree/ to d/moved/ was undone" in str(rig.status()["recent_undone"])
    with fails_with(cold.code):
        (rig / "a/f").unlink()
    with fails_with(cold.code):
        (rig / "c/from").rename(rig / "c/to")

    cold.lift()
    rig.refresh()
    (rig / "a/f").unlink()
    del tree["a/f"]
    assert_drains_to(rig, tree | {"a": DIRECTORY})
    assert not rig.tierfs("fsck", rig.mnt).stdout


@pytest.mark.s3_only
def test_a_delete_that_follows_a_refused_save_is_undone_and_the_next_flush_says_so(rig, proxy):
    rig.mount({"run/step1/model": b"one"}, writeback_delay=NEVER)
    proxy.inject(error_reply(403, "AccessDenied"), "^PUT")
    write_tree(rig.mnt, {"run/step2/model": b"two"})
    (rig / "run/step1/model").unlink()
    (rig / "run/step1").rmdir()
    rig.wait_closed()
    rig.tierfs("policy", "set", rig.mnt, "mount.writeback_delay=100ms")
    wait_for((rig / "run/step1/model").exists, "the old checkpoint to come back")
    proxy.heal()
    assert "removing run/step1/" in rig.flush(expect=1).stderr
    assert_drains_to(rig, {"run/step1/model": b"one", "run/step2/model": b"two"})


@pytest.mark.s3_only
def test_keys_that_may_not_delete_may_still_write(rig, proxy):
    rig.mount({"d/old": b"old"})
    proxy.inject(error_reply(403, "AccessDenied"), r"^(DELETE|POST \S*\?delete)")
    (rig / "d/old").unlink()
    rig.flush(expect=1)
    (rig / "d/new").write_bytes(b"new")
    (rig / "d/temporary").touch()
    assert_drains_to(rig, {"d/old": b"old", "d/new": b"new", "d/temporary": b""})
    with fails_with(errno.EACCES):
        (rig / "d/new").unlink()


@pytest.mark.s3_only
def test_renaming_an_archived_object_is_undone(rig, proxy):
    tree = {"d/a": b"a", "d/b": b"b"}
    rig.mount(tree)
    proxy.inject(error_reply(403, "InvalidObjectState"), "x-amz-copy-source")
    (rig / "d/a").rename(rig / "d/b")
    assert "archived" in rig.flush(expect=1).stderr
    (rig / "d/c").write_bytes(b"c")
    assert_drains_to(rig, tree | {"d/c": b"c"})


@pytest.mark.once
@pytest.mark.parametrize("size, removed, kept", [
    (4 * MIB, ["run/ckpt1", "data/a", "data/b"], ["run/ckpt1"]),
    (4 * MIB, ["run/ckpt1", "run/ckpt2"], ["run/ckpt2"]),
    (12 * MIB, ["run/ckpt1", "run/ckpt2"], None),
], ids=["other-files-first", "then-the-oldest", "none-in-vain"])
def test_a_delete_makes_room_in_a_full_cold_disk(rig, size, removed, kept):
    cold = Filling(rig)
    tree = {name: pattern(name, 4 * MIB) for name in ("run/ckpt1", "run/ckpt2", "data/a", "data/b")}
    rig.mount(tree, writeback_delay=NEVER)
    cold.fill(spare=MIB)
    new = pattern("new", size)
    write_synced(rig / "run/ckpt3", new)
    assert "No space" in rig.flush(expect=1).stderr
    for name in removed:
        (rig / name).unlink()
    if kept:
        def saved():
            present = all(map(rig.cold.read, kept))
            done = rig.cold.read("run/ckpt3")
            assert present or done, "an old checkpoint went before it had to"
            return done

        wait_for(saved, "the upload")
    else:
        rig.flush(expect=1)
        assert all(map(rig.cold.read, removed)) and rig.peek()["held_count"] == 2
        cold.lift()
    left = {name: tree[name] for name in tree.keys() - removed}
    assert_drains_to(rig, left | {"run/ckpt3": new, "data": DIRECTORY})


@pytest.mark.once
def test_the_last_stored_checkpoint_outlasts_saves_that_never_fit(rig):
    cold = Filling(rig)
    rig.mount({"run/ckpt0": b"zero"})
    cold.fill(spare=MIB)
    for n in 1, 2, 3:
        write_synced(rig / f"run/ckpt{n}", pattern(n, 2 * MIB))
        (rig / f"run/ckpt{n - 1}").unlink()
        rig.flush(expect=1)
        assert rig.cold.read("run/ckpt0") == b"zero"
    cold.lift()
    assert_drains_to(rig, {"run/ckpt3": pattern(3, 2 * MIB)})


@pytest.mark.s3_only
def test_a_delete_makes_room_in_a_full_bucket(rig):
    cold = Filling(rig)
    rig.mount({"run/ckpt1": b"one", "run/ckpt2": b"two", "data/f": b"data", "data/stays": b""})
    cold.fill()
    save_refused(rig, "run/c")
    (rig / "run/ckpt1").unlink()
    (rig / "run/ckpt2").unlink()
    assert "run/c" in rig.flush(expect=1).stderr
    assert (rig.cold.read("run/ckpt1"), rig.cold.read("run/ckpt2")) == (None, b"two")
    (rig / "data/f").unlink()
    wait_for(lambda: rig.cold.read("data/f") is None, "the delete")
    cold.lift()
    assert_drains_to(rig, {"run/c": b"run/c", "data/stays": b""})


def test_huge_files_starve_nobody_and_end_when_they_are_removed(rig):
    rig.cold.settings["connections"] = 4
    rig.mount({"huge": DIRECTORY, "small/old": b"old"}, writeback_delay="1ms")
    for n in range(8):
        (rig / f"huge/{n}").touch()
        os.truncate(rig / f"huge/{n}", 4096 * GIB)
    with opened(rig / "huge/0"):
        (rig / "small/f").write_bytes(b"abc")
        (rig / "small/old").unlink()
        rig.flush("small", timeout="20s")
        for n in range(8):
            (rig / f"huge/{n}").unlink()
        rig.flush(timeout="20s")
    assert_drains_to(rig, {"huge": DIRECTORY, "small/f": b"abc"})


@pytest.mark.once
def test_holes_stay_holes_in_a_cold_directory(rig):
    rig.mount()
    with opened(rig / "f", os.O_WRONLY | os.O_CREAT) as fd:
        os.pwrite(fd, b"end", 16 * GIB)
    rig.flush()
    with opened(rig.cold.path / "f") as fd:
        assert os.fstat(fd).st_blocks < 100
        assert_same(os.pread(fd, 10, 16 * GIB - 1), b"\0end")


@pytest.mark.s3_only
def test_a_size_that_the_store_cannot_take(rig, proxy):
    rig.passthrough = False
    rig.mount({"d/f": b"f", "e/old": b"old", "e/stays": b""})
    with opened(rig / "d/f", os.O_WRONLY) as fd:
        for call in (lambda: os.ftruncate(fd, 6144 * GIB), lambda: os.pwrite(fd, b"x", 6144 * GIB),
                     lambda: os.posix_fallocate(fd, 6144 * GIB, 1)):
            with fails_with(errno.EFBIG):
                call()
    proxy.inject(error_reply(400, "EntityTooLarge"), r"^PUT \S*/d/large")
    save_refused(rig, "d/large")
    (rig / "e/old").unlink()
    rig.flush("e")
    assert "split the file" in rig.flush(expect=1).stderr
    (rig / "d/large").unlink()
    assert_drains_to(rig, {"d/f": b"f", "e/stays": b""})


@pytest.mark.s3_only
def test_a_flush_does_not_fail_for_a_try_that_began_before_it(rig, proxy):
    rig.mount()
    (rig / "first").touch()  # The first upload also probes the server.
    rig.flush()
    proxy.inject(error_reply(403, "AccessDenied"), r"^PUT \S*/f ", limit=1, latency_s=1)
    (rig / "f").write_bytes(b"f")
    wait_for(lambda: proxy.counters()["faults"], "the refusal to be on its way")
    rig.flush()
    assert rig.cold.read("f") == b"f"
