"""tierfs never deletes or overwrites cold data that it has not seen (I7)."""

import re

import pytest

from rig import NEVER
from support import assert_tree, read_tree


def assert_both_kept(rig, name):
    rig.flush()
    cold = rig.cold.tree()
    assert cold.pop(name) == b"theirs"
    [(conflict_name, ours)] = cold.items()
    assert re.fullmatch(rf"{name}\.conflict-[^/]+", conflict_name) and ours == b"ours"
    assert_tree(read_tree(rig.mnt), rig.cold.tree())
    status = rig.status()
    assert status["conflicts"] == 1 and conflict_name in str(status["recent_conflicts"])


@pytest.mark.parametrize("refresh", [False, True], ids=["found-by-upload", "refreshed-first"])
@pytest.mark.parametrize("before", [{"f": b"old"}, {}], ids=["changed", "created"])
def test_a_file_written_on_both_sides(rig, before, refresh):
    rig.mount(before, writeback_delay=NEVER)
    (rig / "f").write_bytes(b"ours")
    rig.cold.put({"f": b"theirs"})
    if refresh:
        rig.refresh()
    assert_both_kept(rig, "f")


def test_a_rename_onto_a_name_taken_outside(rig):
    rig.mount({"a": b"ours"}, writeback_delay=NEVER)
    rig.wait_scanned()
    (rig / "a").rename(rig / "b")
    rig.cold.put({"b": b"theirs"})
    assert_both_kept(rig, "b")


def test_deletes_spare_what_was_changed_or_added_outside(rig):
    rig.mount({"f": b"old", "d/known": b"old"}, writeback_delay=NEVER, refresh="never")
    rig.wait_scanned()
    theirs = {"f": b"theirs", "d/unseen": b"theirs"}
    rig.cold.put(theirs)
    (rig / "f").unlink()
    (rig / "d/known").unlink()
    (rig / "d").rmdir()
    rig.flush()
    assert_tree(rig.cold.tree(), theirs)
    rig.refresh()
    assert_tree(read_tree(rig.mnt), theirs)


def test_a_write_outlives_a_delete_made_outside(rig):
    rig.mount({"d/f": b"old", "keep": b""}, writeback_delay=NEVER)
    (rig / "d/f").write_bytes(b"ours")
    rig.cold.remove("d")
    rig.flush()
    assert_tree(rig.cold.tree(), {"d/f": b"ours", "keep": b""})


def test_flush_names_the_conflicts_among_its_files(rig):
    rig.mount({"d/f": b"old", "d/g": b"g", "e/f": b"f"}, writeback_delay=NEVER)
    (rig / "d/f").write_bytes(b"ours")
    rig.cold.put({"d/f": b"theirs"})
    for name in "d/f", "d", "":
        assert "d/f.conflict-" in rig.flush(name).stderr
    for name in "d/g", "e":
        assert "conflict" not in rig.flush(name).stderr
    next((rig / "d").glob("f.conflict-*")).rename(rig / "d/f")
    assert "conflict" not in rig.flush().stderr
