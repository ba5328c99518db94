"""`tierfs flush`, and how unflushed data is shown."""


import pytest

from rig import NEVER
from support import MIB, Repeating, assert_tree, dataset, pattern, wait_for, write_tree


def test_status_and_where_show_what_is_unflushed(rig):
    rig.mount({"clean": b"clean"}, writeback_delay=NEVER)
    write_tree(rig.mnt, {"a": bytes(1000), "b": bytes(234)})
    rig.wait_status(unflushed_bytes=1234, unflushed_files=2)
    wait_for(lambda: rig.peek()["unflushed_age_s"] >= 1, "the age to grow")
    assert [rig.where(name)["flushed"] for name in ("a", "clean")] == [False, True]
    assert rig.cold.read("a") is None
    assert rig.flush().stdout == ""
    status = rig.status()
    assert [status[key] for key in ("unflushed_bytes", "unflushed_files", "queued_changes")] == [0, 0, 0]
    assert rig.where("a")["flushed"] and rig.cold.read("a") == bytes(1000)


def test_flush_covers_everything_under_its_path(rig):
    rig.mount({"run/gone": b"x", "outside": b"moved in"}, writeback_delay=NEVER)
    files = dataset("run/deep", 60, 1000) | {"run/large": pattern("large", 20 * MIB)}
    write_tree(rig.mnt, files | {"other/f": b"other"})
    (rig / "run/gone").unlink()
    (rig / "outside").rename(rig / "run/inside")
    rig.flush("run")
    under = {path: value for path, value in rig.cold.tree().items() if path.startswith("run")}
    assert_tree(under, files | {"run/inside": b"moved in"})


def test_flushing_one_file_makes_its_parents(rig):
    rig.mount(writeback_delay=NEVER)
    write_tree(rig.mnt, {"a/b/c/f": b"f"})
    rig.flush("a/b/c/f")
    assert rig.cold.read("a/b/c/f") == b"f"


def test_deeply_nested_new_directories(rig):
    rig.mount(writeback_delay=NEVER)
    tree = {"d/" * depth + "f": b"f" for depth in (1, 50, 100)}
    write_tree(rig.mnt, tree)
    rig.flush()
    assert_tree(rig.cold.tree(), tree)


def test_flush_does_not_wait_for_later_writes(rig):
    def write():
        with open(rig / "log", "ab") as log:
            log.write(b"line\n")

    rig.mount()
    with Repeating(write) as writer:
        writer.wait_rounds(20)
        before = (rig / "log").read_bytes()
        rig.flush()
        assert rig.cold.read("log").startswith(before)


def test_demote_flushes_first(rig):
    rig.mount(writeback_delay=NEVER)
    (rig / "f").write_bytes(b"f")
    rig.wait_closed()
    rig.demote("f", to="warm")
    assert rig.where("f")["tier"] == "warm"
    rig.demote("f")
    assert (rig.where("f")["tier"], rig.cold.read("f")) == ("cold", b"f")


@pytest.mark.once
def test_a_terminal_shows_progress(rig):
    rig.mount(writeback_delay=NEVER)
    write_tree(rig.mnt, dataset("d", 40, MIB))
    flush, shown = rig.on_terminal("flush", rig.mnt)
    assert flush.wait() == 0 and b"40" in shown
