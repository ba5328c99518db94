"""Changes made to the cold tier by others."""

import contextlib
import errno
import os

import pytest

from support import (
    CHUNK, DIRECTORY, assert_same, assert_tree, fails_with, opened, pattern, read_range, read_tree,
)


def test_refresh_shows_changes_despite_every_cache(rig):
    rig.mount({"d/same": b"same", "d/changed": b"old", "d/grown": b"old", "d/gone": b"x", "tree/a/b": b"x"},
              refresh="never")
    rig.promote()
    read_tree(rig.mnt)
    assert not (rig / "d/new").exists()
    changes = {"d/changed": b"new", "d/grown": b"longer", "d/new": b"new", "fresh/a/b": b"b"}
    rig.cold.put(changes)
    rig.cold.remove("d/gone")
    rig.cold.remove("tree")
    assert not (rig / "d/new").exists()
    rig.refresh()
    assert rig.where("d/same")["tier"] == "hot"
    assert not (rig / "d/gone").exists() and not (rig / "tree/a/b").exists()
    assert (rig / "d/new").exists() and (rig / "d/grown").stat().st_size == 6
    assert_tree(read_tree(rig.mnt), changes | {"d/same": b"same"})
    assert rig.status()["files"] == 5


def test_refresh_keeps_to_its_path(rig):
    rig.mount({"a/f": b"f", "b/f": b"f"}, refresh="never")
    rig.wait_scanned()
    rig.cold.put({"a/new": b"new", "b/new": b"new"})
    rig.refresh("a")
    assert (rig / "a/new").exists() and not (rig / "b/new").exists()
    rig.cold.put({"b/f": b"changed"})
    rig.refresh("b/f")
    assert (rig / "b/f").read_bytes() == b"changed"


def test_a_file_and_a_directory_trade_places(rig):
    rig.mount({"a": b"file", "b/inner": b"inner", "keep": b""})
    read_tree(rig.mnt)
    rig.cold.remove("a")
    rig.cold.remove("b")
    after = {"a/inner": b"inner", "b": b"file", "keep": b""}
    rig.cold.put(after)
    rig.refresh()
    assert_tree(read_tree(rig.mnt), after)


@pytest.mark.directory_only
def test_refresh_shows_new_modes_and_edits_in_place(rig):
    rig.mount({"edited": b"old", "hidden": b"x", "d": DIRECTORY})
    read_tree(rig.mnt)
    (rig.cold.path / "edited").write_bytes(b"new")
    os.utime(rig.cold.path / "edited", (5, 5))
    for name in "hidden", "d":
        (rig.cold.path / name).chmod(0o700)
    rig.refresh()
    assert (rig / "edited").read_bytes() == b"new"
    assert [(rig / name).stat().st_mode & 0o777 for name in ("hidden", "d")] == [0o700, 0o700]


def test_two_versions_are_never_mixed(rig):
    old, new = pattern("old", 40 * CHUNK), pattern("new", 40 * CHUNK)
    rig.mount({"f": old})
    with opened(rig / "f") as fd:
        assert os.pread(fd, 100, 20 * CHUNK) == old[20 * CHUNK:][:100]
        rig.cold.put({"f": new})
        with fails_with(errno.ESTALE, errno.EIO):
            os.pread(fd, 100, 10 * CHUNK)  # The open may have fetched the start, to learn the mode.
    rig.refresh()
    assert_same((rig / "f").read_bytes(), new)


def test_a_file_that_vanished_is_an_error_and_not_zeros(rig):
    rig.mount({"f": b"data", "keep": b""})
    rig.wait_scanned()
    rig.cold.remove("f")
    with fails_with(errno.ESTALE, errno.ENOENT, errno.EIO):
        read_range(rig / "f", 0, 4)


@pytest.mark.once
def test_refresh_finds_a_path_of_the_greatest_length(rig):
    def descend(stack, root, make):
        fd = stack.enter_context(opened(root))
        for name in ["d" * 254] * 32:
            if make:
                os.mkdir(name, dir_fd=fd)
            fd = os.open(name, os.O_RDONLY, dir_fd=fd)
            stack.callback(os.close, fd)
        return fd

    longest = "f" * (8191 - 32 * 255)
    with contextlib.ExitStack() as stack:
        cold = descend(stack, rig.cold.path, make=True)
        rig.mount()
        rig.wait_scanned()
        for name in longest, longest + "f":
            os.close(os.open(name, os.O_CREAT, dir_fd=cold))
        rig.refresh()
        assert os.listdir(descend(stack, rig.mnt, make=False)) == [longest]
