"""Compressed copies on warm, and every path that meets one."""

import os
import random
import shutil

import pytest

from disks import FlashDisk
from rig import NEVER
from support import (
    KIB, MIB, Repeating, assert_same, assert_tree, opened, pattern, read_mapped, read_range, read_tree,
    records, wait_for, write_synced,
)

pytestmark = pytest.mark.once

AUTO = {"warm": {"compress": "auto"}}
FRAME = 256 * KIB
TEXT = records("text", 5 * FRAME + 123)


def is_compressed(rig, name):
    return "compressed_bytes" in rig.where(name)


def wait_compressed(rig, count):
    wait_for(lambda: rig.tier("warm")["compressed_files"] == count, f"{count} compressed files")


def mount_compressed(rig, **settings):
    """Hot is too small for the file, unless `settings` say otherwise, so that a read leaves it on warm."""
    rig.mount({"f": TEXT}, sections=AUTO, **{"hot": MIB} | settings)
    rig.promote("f", to="warm")
    wait_compressed(rig, 1)
    wait_for(lambda: len(rig.copies("warm")) == 1, "the plain copy to go")
    return rig / "f"


def damage(path, offset):
    with opened(path, os.O_RDWR) as fd:
        os.pwrite(fd, bytes([os.pread(fd, 1, offset)[0] ^ 1]), offset)


def test_fsync_of_a_compressed_copy_that_has_become_the_only_one(rig):
    mount_compressed(rig, writeback_delay=NEVER).rename(rig / "g")
    rig.cold.put({"f": b"theirs"})
    rig.refresh()
    assert is_compressed(rig, "g") and not rig.where("g")["flushed"]
    with opened(rig / "g") as fd:
        os.fsync(fd)
    rig.flush()
    assert_same(rig.cold.read("g"), TEXT)


def test_demotion_compresses_only_what_is_worth_it(rig):
    files = {"text": TEXT, "small": TEXT[:20 * KIB], "one-block": TEXT[:4 * KIB], "empty": b"",
             "noise": pattern("noise", MIB), "header": TEXT[:100 * KIB] + pattern("header", MIB)}
    rig.mount(files, sections=AUTO)
    rig.promote()
    rig.demote(to="warm")
    assert {name for name in files if is_compressed(rig, name)} == {"text", "small"}
    stored = rig.where("text")["compressed_bytes"] + rig.where("small")["compressed_bytes"]
    plain = len(TEXT) + 20 * KIB
    warm = rig.tier("warm")
    assert stored <= 0.4 * plain
    assert (warm["compressed_plain_bytes"], warm["saved_bytes"]) == (plain, plain - stored)
    assert warm["used_bytes"] == sum(-(-copy.stat().st_size // 4096) * 4096 for copy in rig.copies("warm"))
    assert "compression saves" in rig.tierfs("status", rig.mnt).stdout
    assert "compressed to" in rig.tierfs("where", rig / "text").stdout

    fetched = rig.tier("cold")["read_bytes"]
    rig.promote()
    assert sorted(copy.read_bytes() for copy in rig.copies("hot")) == sorted(files.values())
    assert rig.tier("cold")["read_bytes"] == fetched and rig.tier("warm")["saved_bytes"] == 0


def test_it_is_off_unless_the_mount_or_a_rule_turns_it_on(rig):
    files = {"a.jsonl": TEXT, "b.txt": TEXT}
    rig.cold.put(files)
    for sections, expected in [
        ({}, set()),
        ({"rule r": {"match": "*.jsonl", "compress": "auto"}}, {"a.jsonl"}),
        (AUTO | {"rule r": {"match": "*.jsonl", "compress": "off"}}, {"b.txt"}),
    ]:
        rig.mount(sections=sections)
        rig.promote()
        rig.demote(to="warm")
        assert {name for name in files if is_compressed(rig, name)} == expected
        rig.umount()


def test_reads_of_any_range_come_from_warm(rig):
    path = mount_compressed(rig)
    rig.remount()
    chance = random.Random(1)
    ranges = [(FRAME - 1, 2), (len(TEXT) - 5, 100), (len(TEXT), 1), (len(TEXT) + FRAME, 1)]
    for offset, size in ranges + [(chance.randrange(len(TEXT)), chance.randrange(MIB)) for _ in range(20)]:
        with opened(path) as fd:
            os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
            assert_same(os.pread(fd, size, offset), TEXT[offset:offset + size])
    assert_same(read_mapped(path), TEXT)
    with opened(path) as fd:
        assert os.lseek(fd, 0, os.SEEK_HOLE) == len(TEXT) <= os.fstat(fd).st_blocks * 512
    assert (rig.tier("cold")["read_bytes"], rig.status()["hit_ratio"]) == (0, 1)
    assert is_compressed(rig, "f")


@pytest.mark.no_prefetch
def test_files_that_arrive_plain_are_compressed_and_make_room_for_more(rig):
    files = {f"d/{n}": TEXT[n:n + 128 * KIB] for n in range(32)}
    rig.mount(files, sections=AUTO, hot=4 * KIB, warm=2 * MIB)
    for count, name in enumerate(files, 1):
        assert_same((rig / name).read_bytes(), files[name])
        wait_compressed(rig, count)
    assert rig.tier("warm")["used_bytes"] <= 2 * MIB


def test_what_heat_moves_changes_form(rig):
    path = mount_compressed(rig, hot=2 * MIB)
    assert_same(path.read_bytes(), TEXT)
    rig.wait_tier("f", "hot")
    assert [copy.read_bytes() for copy in rig.copies("hot")] == [TEXT]
    rig.cold.put({"g": pattern("g", 3 * MIB // 2)})
    rig.refresh()
    rig.promote("g")
    wait_compressed(rig, 1)
    assert_same(path.read_bytes(), TEXT)


@pytest.mark.parametrize("hot", [MIB, 8 * MIB], ids=["no-room-on-hot", "room-on-hot"])
@pytest.mark.parametrize("change", ["overwrite", "append", "shorten", "replace"])
def test_a_writer_and_an_open_reader_see_the_same_file(rig, change, hot):
    path = mount_compressed(rig, hot=hot)
    fetched = rig.tier("cold")["read_bytes"]
    with opened(path) as reader:
        assert os.pread(reader, 10, 0) == TEXT[:10]
        if change == "shorten":
            os.truncate(path, FRAME + 1)
        else:
            with open(path, {"overwrite": "r+b", "append": "ab", "replace": "wb"}[change]) as writer:
                writer.write(b"new")
        expected = {"overwrite": b"new" + TEXT[3:], "append": TEXT + b"new", "shorten": TEXT[:FRAME + 1],
                    "replace": b"new"}[change]
        os.posix_fadvise(reader, 0, 0, os.POSIX_FADV_DONTNEED)
        assert_same(os.pread(reader, 2 * MIB, 0), expected)
    rig.flush()
    assert_same(rig.cold.read("f"), expected)
    assert rig.tier("cold")["read_bytes"] == fetched
    if hot == MIB and change in ("overwrite", "append"):
        wait_compressed(rig, 1)
    assert_same(path.read_bytes(), expected)


def test_appends_and_reads_race_with_compression(rig):
    path = mount_compressed(rig)

    def read():
        assert_same(read_range(path, FRAME - 100, 200), TEXT[FRAME - 100:FRAME + 100])

    with Repeating(read):
        for n in range(10):
            with open(path, "ab") as writer:
                writer.write(b"%d" % n)
            rig.flush()
    assert_same(rig.cold.read("f"), TEXT + b"0123456789")
    assert_same(path.read_bytes(), TEXT + b"0123456789")
    assert "damaged" not in rig.log()


@pytest.mark.parametrize("met_by", ["read", "open", "promote", "write"])
def test_a_damaged_copy_is_fetched_again(rig, met_by):
    path = mount_compressed(rig, hot=8 * MIB)
    [copy] = rig.copies("warm")
    damage(copy, copy.stat().st_size - 1 if met_by == "open" else copy.stat().st_size // 2)
    if met_by == "promote":
        rig.promote(expect=None)
    if met_by == "write":
        path.open("ab").close()
    assert_same(path.read_bytes(), TEXT)
    assert "damaged" in rig.log() and not copy.exists()


def test_open_and_removed_it_outlives_the_worker(rig):
    path = mount_compressed(rig)
    with opened(path) as fd:
        path.unlink()
        rig.kill_worker()
        assert_same(os.pread(fd, 2 * MIB, 0), TEXT)
    wait_for(lambda: not rig.copies("warm"), "the copy to go")
    assert rig.tier("warm")["saved_bytes"] == 0


def test_it_is_uploaded_plain_when_it_becomes_the_only_copy(rig):
    mount_compressed(rig, writeback_delay=NEVER).rename(rig / "g")
    rig.cold.put({"f": b"changed outside"})
    rig.flush()
    assert_same(rig.cold.read("g"), TEXT)
    assert_same((rig / "g").read_bytes(), TEXT)


@pytest.mark.parametrize("damaged", [False, True], ids=["intact", "damaged"])
def test_adoption_after_a_lost_index(rig, damaged):
    rig.index = rig.root / "index"
    mount_compressed(rig)
    rig.umount()
    shutil.rmtree(rig.index)
    if damaged:
        damage(rig.copies("warm")[0], 1000)
    rig.mount()
    wait_for(lambda: "on the warm tier" in rig.log(), "adoption")
    assert is_compressed(rig, "f") != damaged
    assert_same((rig / "f").read_bytes(), TEXT)
    assert rig.tier("cold")["read_bytes"] == damaged * len(TEXT)


def test_a_power_cut_straight_after_compressing_loses_nothing(rig):
    disk = FlashDisk(rig)
    rig.mount(sections=AUTO)
    write_synced(rig / "f", TEXT)
    rig.demote("f", to="warm")
    assert is_compressed(rig, "f")
    write_synced(rig / "g", b"syncs the index")
    disk.cut_power()
    disk.reboot()
    rig.mount()
    assert_tree(read_tree(rig.mnt), {"f": TEXT, "g": b"syncs the index"})
