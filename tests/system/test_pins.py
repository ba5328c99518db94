"""Pins, and what promote, demote and pin share: lists, dry runs and refusals."""

import json

import pytest

from support import KIB, MIB, dataset, pattern, wait_for, write_synced

pytestmark = pytest.mark.once
FILE_BYTES = 16 * KIB


def tiers_of(rig, tree):
    return set(rig.tiers(tree).values())


def pins(rig):
    shown = json.loads(rig.tierfs("policy", "show", "--json", rig.mnt).stdout)
    return {pin["pin"]: pin["tier"] for pin in shown["pins"]}


def test_a_pin_withstands_pressure_renames_and_restarts(rig):
    rig.mount(dataset("p", 24, FILE_BYTES) | dataset("a", 40, FILE_BYTES) | dataset("b", 40, FILE_BYTES),
              hot=MIB, warm=None)
    assert "24 files" in rig.tierfs("pin", rig / "p").stderr
    (rig / "p").rename(rig / "q")
    rig.kill_worker()
    rig.remount()
    fetched = rig.tier("cold")["read_bytes"]
    rig.promote("a")
    rig.promote("b")
    assert [tiers_of(rig, tree) for tree in "qab"] == [{"hot"}, {"cold"}, {"hot"}]
    assert rig.tier("cold")["read_bytes"] - fetched == 80 * FILE_BYTES, "pinned files were fetched again"
    assert pins(rig) == {"q/": "hot"}

    assert "it is pinned" in rig.demote("q", expect=1).stderr
    assert "24 files are left alone" in rig.demote().stderr
    assert "pinned as part of q/" in rig.tierfs("unpin", rig / "q/c0", expect=1).stderr
    assert "removed 1 pin" in rig.tierfs("unpin", rig.mnt).stderr
    rig.demote()
    assert tiers_of(rig, "") == {"cold"}


def test_the_nearest_pin_counts_and_covers_later_files(rig):
    rig.mount(dataset("d", 8, FILE_BYTES, classes=2))
    rig.tierfs("pin", rig / "d")
    rig.tierfs("pin", "--to", "warm", rig / "d/c1")
    rig.tierfs("pin", rig / "d")
    rig.cold.put({"d/c0/later": b"0", "d/c1/later": b"1"})
    rig.refresh("d")
    rig.wait_tier("d/c0/later", "hot")
    rig.wait_tier("d/c1/later", "warm")
    assert (tiers_of(rig, "d/c0"), tiers_of(rig, "d/c1")) == ({"hot"}, {"warm"})


def test_an_interrupted_pin_is_finished_in_the_background(rig):
    rig.mount(dataset("d", 24, MIB), sections={"limits": {"migration_bandwidth": "1M"}})
    child = rig.spawn(rig.binary, "pin", rig / "d")
    wait_for(lambda: rig.flash("files"), "the pin to begin")
    child.kill()
    assert "cold" in tiers_of(rig, "d")
    rig.tierfs("policy", "set", rig.mnt, "limits.migration_bandwidth=unlimited")
    wait_for(lambda: tiers_of(rig, "d") == {"hot"}, "the rest to be fetched")


def test_a_pin_expires(rig):
    rig.mount({"brief": b"1", "long": b"2"})
    rig.tierfs("pin", "--for", "3d", rig / "long")
    rig.tierfs("pin", "--for", "500ms", rig / "brief")
    wait_for(lambda: pins(rig) == {"long": "hot"}, "the pin to expire")
    rig.demote()
    assert rig.tiers() == {"brief": "cold", "long": "hot"}
    for bad in "0", "soon", "3":
        rig.tierfs("pin", "--for", bad, rig / "long", expect=2)


def test_what_cannot_fit_is_refused_with_the_numbers(rig):
    rig.mount({"a": pattern(1, 600 * KIB), "b": pattern(2, 500 * KIB), "c": pattern(3, 400 * KIB)}, hot=MIB)
    for _ in range(2):
        rig.tierfs("pin", rig / "a")
    for command in ["promote"], ["pin"], ["pin", "--dry-run"]:
        message = rig.tierfs(*command, rig / "b", expect=1).stderr
        assert "need 500 KiB" in message and "capacity of 1.0 MiB, less 600 KiB of other pins" in message
    assert "64.0 KiB kept for writers" in rig.tierfs("pin", rig / "c", expect=1).stderr
    assert "600 KiB is pinned" in rig.tierfs("policy", "set", rig.mnt, "hot.capacity=512K", expect=1).stderr
    assert (pins(rig), rig.tier("cold")["read_bytes"]) == ({"a": "hot"}, 600 * KIB)


def test_a_dry_run_changes_nothing(rig):
    rig.mount(dataset("d", 4, FILE_BYTES), writeback_delay="1h")
    write_synced(rig / "new", bytes(KIB))  # Or the index would learn its size only after close() returns.
    for command in "promote", "pin":
        assert rig.tierfs(command, "--dry-run", rig.mnt).stdout == "would move 4 files (64.0 KiB) to hot\n"
    assert rig.tierfs("demote", "-n", rig.mnt).stdout == "would move 1 file (1.0 KiB) to cold\n"
    assert (tiers_of(rig, "d"), pins(rig), rig.where("new")["flushed"]) == ({"cold"}, {}, False)


def test_lists_as_people_save_them(rig):
    rig.mount(dict.fromkeys(["a b", "d/1", "d/2", "line\nbreak", "\udcff"], b"x"))

    def promote(text, *flags, **options):
        return rig.tierfs("promote", *flags, "-", input=text, cwd=rig.mnt, **options).stderr

    assert "standard input:3: 'missing'" in promote("d\n\nmissing\n", expect=1)
    assert "add --null" in promote("d\0", expect=1)
    assert "promoted 0 files" in promote("")
    assert tiers_of(rig, "") == {"cold"}
    assert "promoted 4 files" in promote(f"\ufeffa b\r\n\r\n \r\nd\r\nd/1\r\n{rig / 'a b'}\r\n\udcff")
    assert "promoted 1 file" in promote("line\nbreak\0", "--null")


def test_a_long_list_is_checked_as_a_whole(rig):
    files = {f"d/{number}": b"x" for number in range(2100)}
    rig.mount(files, hot=2060 * 4 * KIB)
    listed = "".join(f"{rig / name}\n" for name in files)
    assert "do not fit" in rig.tierfs("promote", "-", input=listed, expect=1).stderr
    assert "2100 files" in rig.tierfs("pin", "-n", "--to", "warm", "-", input=listed).stdout
    assert rig.flash("files") == 0
