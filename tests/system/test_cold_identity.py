"""A cold directory's file is noticed when it is replaced in disguise, and recognised when it is copied."""

import errno
import os
import shutil

import pytest

from cold import DirectoryCold
from rig import NEVER, Rig
from sampler import sampling
from support import CHUNK, assert_tree, fails_with, pattern, read_range, read_tree, run

pytestmark = [pytest.mark.once, pytest.mark.no_prefetch]

FILES = {f"d/f{number}": pattern(number, 5000) for number in range(20)}
BIG = pattern("big", 3 * CHUNK)


def rewrite(path, data, new_inode=False):
    """Keeps the size and mtime."""
    before = path.stat()
    assert len(data) == before.st_size
    if new_inode:
        path.unlink()
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def copy_in_place(rig):
    old = rig.cold.path.rename(rig.root / "old")
    run("cp", "-r", "--preserve=mode,ownership,timestamps", old, rig.cold.path)
    shutil.rmtree(old)


@pytest.mark.parametrize("how", ["mv", "cp"])
def test_files_that_are_moved_into_the_cold_directory_survive(rig, how):
    rig.mount(FILES, writeback_delay=NEVER, refresh="never")
    rig.promote("d")
    for name in FILES:
        run(*(["mv"] if how == "mv" else ["cp", "-p"]), rig / name, rig.cold.path / name)
        (rig / name).unlink(missing_ok=True)
    rig.flush()
    assert_tree(rig.cold.tree(), FILES)
    assert_tree(read_tree(rig.mnt), FILES)


@pytest.mark.parametrize("new_inode", [False, True])
def test_equal_size_and_mtime_hide_nothing(rig, new_inode):
    names = ["cached", "unread", "removed", "overwritten", "ours", "renamed"]
    rig.mount({f"d/{name}": b"old" for name in names}, writeback_delay=NEVER, refresh="never")
    (rig / "d/ours").write_bytes(b"our")
    rig.promote("d/cached")
    rig.promote("d/renamed")
    (rig / "d/renamed").rename(rig / "d/moved")
    rig.tierfs("dataset", "create", rig / "d", "v1")
    for name in [*names[:-1], "moved"]:
        rewrite(rig.cold.path / "d" / name, b"new", new_inode)
    for name in "removed", "ours", "moved":
        (rig / "d" / name).unlink()
    (rig / "d/overwritten").write_bytes(b"mine")
    rig.flush(expect=None)
    rig.refresh()

    for tree in rig.cold.tree(), read_tree(rig.mnt):
        conflict, = [name for name in tree if ".conflict-" in name]
        assert_tree(tree, {f"d/{name}": b"new" for name in [*names[:-1], "moved"]} | {conflict: b"mine"})
    for name in "cached", "unread":
        with fails_with(errno.EIO):
            (rig / "d@v1" / name).read_bytes()


@pytest.mark.parametrize("mode", ["g+w", "u+r"], ids=["changed", "unchanged"])
def test_an_outside_chmod_changes_no_bytes(rig, mode):
    rig.mount({"d/cached": b"1", "d/overwritten": b"2", "d/renamed": b"3", "d/evicted": b"4", "d/big": BIG})
    for name in "cached", "overwritten", "evicted":
        rig.promote(f"d/{name}")
    rig.demote("d/evicted")
    rig.tierfs("dataset", "create", rig / "d", "v1")
    inode = (rig / "d/cached").stat().st_ino
    run("chmod", "-R", mode, rig.cold.path)

    assert (rig / "d/big").read_bytes() == BIG
    assert (rig / "d@v1/evicted").read_bytes() == b"4"
    (rig / "d/overwritten").write_bytes(b"new")
    (rig / "d/renamed").rename(rig / "d/moved")
    rig.flush()
    rig.refresh()
    assert_tree(rig.cold.tree(),
                {"d/cached": b"1", "d/overwritten": b"new", "d/moved": b"3", "d/evicted": b"4", "d/big": BIG})
    assert (rig.where("d/cached")["tier"], (rig / "d/cached").stat().st_ino) == ("hot", inode)
    assert [(rig / "d@v1" / name).read_bytes() for name in ("cached", "overwritten", "renamed")] == [
        b"1", b"2", b"3"]


@pytest.mark.parametrize("refreshed", [False, True])
def test_a_copy_of_the_cold_directory_works_as_the_original(rig, make_nodes, refreshed):
    frozen = {name: name.encode() for name in ["log", "removed", "renamed", "cached", "kept", "unread"]}
    rig.mount({f"d/{name}": data for name, data in frozen.items()} | {"swapped": b"old", "later": b"old"})
    for name in "d/log", "d/cached", "swapped", "later":
        rig.promote(name)
    rig.tierfs("dataset", "create", rig / "d", "v1")
    (rig / "d/kept").write_bytes(b"second")
    rig.flush()
    rig.umount()
    copy_in_place(rig)
    rewrite(rig.cold.path / "swapped", b"new")

    rig.mount(writeback_delay=NEVER)
    if refreshed:
        rig.refresh()
    with open(rig / "d/log", "ab") as log:
        log.write(b"+")
    (rig / "d/removed").unlink()
    (rig / "d/renamed").rename(rig / "d/moved")
    run("mv", rig / "later", rig.cold.path / "later")
    rig.flush()
    rig.refresh()

    live = {"d/log": b"log+", "d/moved": b"renamed", "d/cached": b"cached", "d/kept": b"second",
            "d/unread": b"unread", "swapped": b"new", "later": b"old"}
    assert rig.where("d/cached")["tier"] == "hot"
    assert_tree(rig.cold.tree(), live)
    assert_tree(read_tree(rig.mnt), live)
    other = make_nodes(2)[1]
    other.mount()
    for node in rig, other:
        assert_tree(read_tree(node / "d@v1"), frozen)
        node.tierfs("dataset", "verify", node / "d@v1")
    rig.tierfs("fsck", rig.mnt)


def test_a_filesystem_that_numbers_its_files_anew(rig, make_s3_cold):
    below = Rig(make_s3_cold, rig.passthrough, rig.timeout)  # A new index has new inode numbers.
    rig.undo.callback(below.close)
    names = ["log", "removed", "renamed", "cached"]
    below.mount({f"top/d/{name}": name.encode() for name in names})
    rig.cold = DirectoryCold(below / "top")
    rig.mount(writeback_delay=NEVER)
    rig.promote("d/cached")
    rig.tierfs("dataset", "create", rig / "d", "v1")
    rig.umount()
    numbers = [(below / "top/d" / name).stat().st_ino for name in names]
    below.flush()
    below.umount()
    below.wipe("hot", "warm")
    below.mount({f"pad{number}": b"" for number in range(9)})
    os.listdir(below.mnt)
    assert not set(numbers) & {(below / "top/d" / name).stat().st_ino for name in names}

    rig.mount()
    with open(rig / "d/log", "ab") as log:
        log.write(b"+")
    (rig / "d/removed").unlink()
    (rig / "d/renamed").rename(rig / "d/moved")
    rig.flush()
    rig.refresh()
    assert rig.where("d/cached")["tier"] == "hot"
    assert_tree(read_tree(below / "top/d"), {"log": b"log+", "moved": b"renamed", "cached": b"cached"})
    assert_tree(read_tree(rig / "d@v1"), {name: name.encode() for name in names})
    rig.umount()


@pytest.mark.parametrize("new_inode", [False, True])
def test_the_chunks_on_flash_do_not_vouch_for_the_rest(rig, new_inode):
    old, at = pattern("f", 16 * CHUNK), 12 * CHUNK + 8192
    rig.mount({"f": old}, refresh="never")
    assert read_range(rig / "f", at, 3) == old[at:at + 3]  # The kernel keeps this page.
    rig.wait_status(open_handles=0, buffer_bytes=0)
    rig.demote("f")
    with sampling(rig, "f", old) as reader:
        reader.load([1])
    rig.wait_closed()
    assert rig.where("f")["local_bytes"] == CHUNK
    rewrite(rig.cold.path / "f", old[:at] + b"new" + old[at + 3:], new_inode)
    rig.refresh()
    assert read_range(rig / "f", at, 3) == b"new"
