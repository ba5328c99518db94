"""An open for writing fetches nothing. The first change fetches the file, and only a changed file is sent."""

import contextlib
import errno
import mmap
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from disks import Disk, FlashDisk
from rig import NEVER
from support import (
    CHUNK, KIB, MIB, assert_same, assert_tree, at_once, fails_with, opened, pattern, read_range, records, run,
    wait_for,
)

DATA = pattern("data", 6 * CHUNK + 1)


def fetched(rig):
    return rig.tier("cold")["read_bytes"]


def patched(data, offset, patch):
    return data[:offset] + patch + data[offset + len(patch):]


@pytest.mark.also_with_defaults
def test_handles_that_change_nothing_fetch_and_send_nothing(rig):
    rig.mount({"large": DATA, "small": b"small"})
    versions = [rig.cold.version(name) for name in ("large", "small")]
    for name in "large", "small":
        for flags in os.O_WRONLY, os.O_RDWR, os.O_WRONLY | os.O_APPEND, os.O_RDWR | os.O_CREAT | os.O_DSYNC:
            with opened(rig / name, flags) as fd:
                os.fsync(fd)
                assert rig.status()["unflushed_files"] == 0
    assert fetched(rig) == 0
    with opened(rig / "large", os.O_RDWR) as fd:
        assert_same(os.pread(fd, 100, 3 * CHUNK), DATA[3 * CHUNK:][:100])
    assert 0 < fetched(rig) <= CHUNK
    rig.flush()
    assert [rig.cold.version(name) for name in ("large", "small")] == versions


def store(fd):
    with mmap.mmap(fd, 0) as mapping:
        mapping[CHUNK:CHUNK + 3] = b"new"


CHANGES = {
    "write": (os.O_WRONLY, lambda fd: os.pwrite(fd, b"new", CHUNK), patched(DATA, CHUNK, b"new")),
    "append": (os.O_WRONLY | os.O_APPEND, lambda fd: os.write(fd, b"new"), DATA + b"new"),
    "store": (os.O_RDWR, store, patched(DATA, CHUNK, b"new")),
    "shrink": (os.O_RDWR, lambda fd: os.ftruncate(fd, CHUNK + 1), DATA[:CHUNK + 1]),
    "grow": (os.O_RDWR, lambda fd: os.ftruncate(fd, len(DATA) + 5), DATA + bytes(5)),
    "allocate": (os.O_RDWR, lambda fd: os.posix_fallocate(fd, len(DATA), 5), DATA + bytes(5)),
}


@pytest.mark.no_prefetch
@pytest.mark.parametrize("restart", [False, True], ids=["one worker", "a new worker"])
def test_the_first_change_fetches_the_file_once_and_other_handles_see_it(rig, restart):
    rig.mount(dict.fromkeys(CHANGES, DATA))
    for name, (flags, change, expected) in CHANGES.items():
        with opened(rig / name) as reader, opened(rig / name, flags) as writer:
            if restart:
                rig.kill_worker()
            before = fetched(rig)
            assert_same(os.pread(reader, 10, CHUNK), DATA[CHUNK:][:10])
            change(writer)
            assert_same(os.pread(reader, 7 * CHUNK, 0), expected, name)
            assert fetched(rig) - before <= len(DATA) + CHUNK
    rig.flush()
    for name, (_, _, expected) in CHANGES.items():
        assert_same(rig.cold.read(name), expected, name)


def test_many_first_writes_at_once(rig):
    def write(number):
        with opened(rig / "f", os.O_RDWR) as fd:
            os.pwrite(fd, b"%d" % number, number * 100 * KIB)

    rig.mount({"f": DATA})
    at_once(write, range(10))
    rig.flush()
    expected = bytearray(DATA)
    expected[:1000 * KIB:100 * KIB] = b"0123456789"
    assert_same(rig.cold.read("f"), bytes(expected))


def test_changes_that_need_no_old_bytes_or_leave_them_as_they_were(rig):
    rig.mount({"emptied": DATA, "same size": DATA, "same bytes": DATA})
    with opened(rig / "emptied", os.O_RDWR) as fd:
        os.ftruncate(fd, 0)
        os.write(fd, b"new")
    os.truncate(rig / "same size", len(DATA))
    rig.wait_closed()  # Or the flush may send a snapshot, and the file again later.
    rig.flush()
    assert fetched(rig) == 0 and rig.cold.read("emptied") == b"new"
    sent = rig.tier("cold")["written_bytes"]
    assert sent < CHUNK
    with opened(rig / "same bytes", os.O_RDWR) as fd:
        os.write(fd, DATA[:100])
    rig.wait_closed()
    rig.flush()
    assert rig.tier("cold")["written_bytes"] == sent


@pytest.mark.also_with_defaults
def test_cutting_a_file_short_fetches_only_what_stays(rig):
    data = DATA * 3
    rig.mount({"by path": data, "by handle": data})
    os.truncate(rig / "by path", 100)
    assert fetched(rig) <= CHUNK
    with opened(rig / "by handle", os.O_RDWR) as fd:
        assert os.pread(fd, 10, 10 * CHUNK) == data[10 * CHUNK:][:10]
        os.ftruncate(fd, 9 * CHUNK + 1)
        assert os.fstat(fd).st_size == 9 * CHUNK + 1 and not os.pread(fd, 10, 10 * CHUNK)
    assert fetched(rig) <= 12 * CHUNK
    rig.flush()
    assert_tree(rig.cold.tree(), {"by path": data[:100], "by handle": data[:9 * CHUNK + 1]})


@pytest.mark.once
@pytest.mark.parametrize("size", [0, 10])
def test_cutting_an_open_file_short_gives_back_its_room_and_memory(rig, size):
    rig.mount({"cut": DATA, "next": DATA}, hot=len(DATA) + 2 * CHUNK, warm=None, prefetch=False)
    with opened(rig / "cut", os.O_RDWR) as fd:
        assert os.pread(fd, 10, 2 * CHUNK) == DATA[2 * CHUNK:][:10]
        wait_for(lambda: rig.flash("used_bytes"), "a chunk to be stored")
        os.ftruncate(fd, size)
    rig.flush()
    rig.promote("next")
    rig.wait_status(buffer_bytes=0)


def test_a_file_is_renamed_or_removed_before_its_first_change(rig):
    rig.mount({"old": DATA, "removed": DATA})
    with opened(rig / "old", os.O_RDWR) as moved, opened(rig / "removed", os.O_RDWR) as removed:
        (rig / "old").rename(rig / "new")
        (rig / "removed").unlink()
        wait_for(lambda: rig.cold.read("old") is rig.cold.read("removed") is None,
                 "write-back, which need not wait for the close")
        for fd in moved, removed:
            os.write(fd, b"new")
            assert_same(os.pread(fd, 7 * CHUNK, 0), patched(DATA, 0, b"new"))
    rig.flush()
    assert rig.cold.tree() == {"new": patched(DATA, 0, b"new")}


@pytest.mark.once
def test_a_compressed_copy_is_expanded_only_by_a_change(rig):
    data = records("f", 3 * CHUNK)
    rig.mount({"f": data}, sections={"warm": {"compress": "auto"}})
    rig.promote("f", to="warm")
    wait_for(lambda: 0 < rig.flash("used_bytes") < CHUNK, "compression")
    with opened(rig / "f", os.O_RDWR) as fd:
        assert os.pread(fd, 10, CHUNK) == data[CHUNK:][:10] and rig.flash("used_bytes") < CHUNK
        os.pwrite(fd, b"new", CHUNK)
    rig.flush()
    assert_same(rig.cold.read("f"), patched(data, CHUNK, b"new"))
    assert fetched(rig) == len(data)


@pytest.mark.once
def test_a_cold_log_that_stays_open_is_still_a_log(rig):
    rig.mount({"log": b"one\n"}, snapshot_after="2s")
    with opened(rig / "log", os.O_WRONLY | os.O_APPEND) as fd:
        os.write(fd, b"two\n")
        wait_for(lambda: rig.cold.read("log") == b"one\ntwo\n", "a snapshot")


@pytest.mark.s3_only
def test_in_an_outage_a_write_fails_and_a_store_waits(rig, proxy):
    rig.cold.settings["outage"] = "500ms"
    rig.mount({"written": DATA, "mapped": DATA})
    rig.wait_scanned()
    with opened(rig / "mapped", os.O_RDWR) as fd, mmap.mmap(fd, 0) as mapping, ThreadPoolExecutor() as pool:
        mapping[:3] = b"new"
        with opened(rig / "written", os.O_WRONLY) as writer:
            proxy.set(outage=True)
            synced = pool.submit(os.fsync, fd)
            for _ in range(3):
                with fails_with(errno.EIO):
                    os.write(writer, b"lost")
            assert not synced.done()
            proxy.heal()
            synced.result()
            os.write(writer, b"new")
    rig.flush()
    assert rig.cold.tree() == dict.fromkeys(["written", "mapped"], patched(DATA, 0, b"new"))


def test_a_file_that_was_replaced_outside_is_not_written_over(rig):
    rig.mount({"f": DATA})
    with opened(rig / "f", os.O_RDWR) as fd:
        os.pread(fd, 10, 2 * CHUNK)
        rig.cold.put({"f": DATA[::-1]})
        with fails_with(errno.ESTALE):
            os.write(fd, b"new")
    rig.flush()
    assert rig.cold.tree() == {"f": DATA[::-1]}


OUTSIDE = {"replaced": DATA[::-1], "removed": None}


def change_outside(rig, names):
    """Each name ends with what happens to it."""
    rig.cold.put({name: OUTSIDE["replaced"] for name in names if name.endswith("replaced")})
    for name in names:
        if name.endswith("removed"):
            rig.cold.remove(name)


@pytest.mark.parametrize("restart", [False, True], ids=["one worker", "a new worker"])
def test_a_first_change_is_refused_once_the_file_has_lost_its_name_outside(rig, restart):
    changes = {name: change for name, (_, change, _) in CHANGES.items() if name != "store"}
    changes |= {"empty": lambda fd: os.ftruncate(fd, 0), "store": lambda fd: (store(fd), os.fsync(fd))}
    names = [f"{change} {had} {fate}" for change in changes for had in ("cold", "whole") for fate in OUTSIDE]
    rig.mount(dict.fromkeys(names, DATA[:2 * CHUNK]))
    fds = {name: os.open(rig / name, os.O_RDWR) for name in names}
    mappings = [mmap.mmap(fd, 0) for name, fd in fds.items() if name.startswith("store")]
    for mapping in mappings:
        assert mapping[CHUNK] == DATA[CHUNK]
    rig.tierfs("promote", *(rig / name for name in names if "whole" in name))
    change_outside(rig, names)
    rig.refresh()
    if restart:
        rig.kill_worker()
    accepted = []
    for name, fd in fds.items():
        with contextlib.suppress(OSError):
            changes[name.split()[0]](fd)
            accepted.append(name)
        os.close(fd)
    for mapping in mappings:
        mapping.close()
    assert not accepted
    assert "changes to a mapping of store" in rig.flush(expect=1).stderr
    rig.flush()
    assert_tree(rig.cold.tree(), {name: OUTSIDE["replaced"] for name in names if name.endswith("replaced")})


@pytest.mark.parametrize("noticed_by", ["refresh", "flush"])
def test_a_change_outside_between_two_writes_loses_neither(rig, noticed_by):
    rig.mount(dict.fromkeys(OUTSIDE, DATA), writeback_delay=NEVER)
    with opened(rig / "replaced", os.O_RDWR) as first, opened(rig / "removed", os.O_RDWR) as second:
        for fd in first, second:
            os.write(fd, b"one")
        change_outside(rig, OUTSIDE)
        getattr(rig, noticed_by)(expect=None)
        for fd in first, second:
            os.write(fd, b"two")
    rig.wait_closed()
    rig.flush(expect=None)
    rig.flush()
    tree, ours = rig.cold.tree(), patched(DATA, 0, b"onetwo")
    (conflict,) = (name for name in tree if ".conflict-" in name)
    assert_tree(tree, {"replaced": OUTSIDE["replaced"], conflict: ours, "removed": ours})


@pytest.mark.once
def test_changes_to_a_file_that_no_disk_can_hold_fail_and_are_reported(rig):
    FlashDisk(rig, 32 * MIB)
    rig.index = rig.root / "index"
    data = pattern("huge", 40 * MIB)
    rig.mount({"f": data}, hot=16 * MIB, warm=None, writeback_delay=NEVER)
    fd = os.open(rig / "f", os.O_RDWR)
    with fails_with(errno.ENOSPC):
        os.write(fd, b"new")
    store(fd)
    with fails_with(errno.ENOSPC):
        os.fsync(fd)
    os.close(fd)
    assert "changes to a mapping of f were undone" in rig.flush(expect=1).stderr
    wait_for(lambda: read_range(rig / "f", CHUNK, 3) == data[CHUNK:][:3], "the kernel to drop the page")
    assert_same(rig.cold.read("f"), data)


LMDB = """
import lmdb, sys
with lmdb.open(sys.argv[1], map_size=1 << 30) as db, db.begin(write=sys.argv[2] == "put") as work:
    for n in range(*map(int, sys.argv[3:])):
        key, value = b"%08d" % n, b"%08d" % n * 1000
        assert work.put(key, value) if sys.argv[2] == "put" else work.get(key) == value
"""


@pytest.mark.also_with_defaults
def test_lmdb_reads_a_database_larger_than_the_flash_disk_with_its_default_flags(rig):
    run(sys.executable, "-c", LMDB, rig.root / "db", "put", 6000)
    data = (rig.root / "db/data.mdb").read_bytes()
    assert len(data) > 45 * MIB
    FlashDisk(rig, 32 * MIB)
    rig.index = rig.root / "index"
    rig.mount({"db/data.mdb": data}, hot=16 * MIB, warm=None)
    version = rig.cold.version("db/data.mdb")
    for _ in range(2):
        run(sys.executable, "-c", LMDB, rig / "db", "get", 0, 6000, 1500)
    assert fetched(rig) < len(data) / 2
    run(sys.executable, "-c", LMDB, rig / "db", "get", 6000)
    rig.flush()
    assert rig.cold.version("db/data.mdb") == version


def append_slowly(rig, proxy, end_a_hang):
    proxy.set(latency_s=0.5)  # Eight requests in turn span several rounds of the rules.
    job = rig.spawn("sh", "-c", 'echo x >> "$0"', rig / "f")
    try:
        assert job.wait(timeout=40) == 0
    finally:
        proxy.set(latency_s=0)
        rig.tierfs(*end_a_hang)


@pytest.mark.s3_only
def test_a_first_write_outlasts_a_rule_that_keeps_its_file_off_flash(rig, proxy):
    data = pattern("f", 64 * MIB)
    rig.cold.settings["connections"] = 1
    rig.mount({"f": data}, hot=128 * MIB, warm=None, prefetch=False, writeback_delay=NEVER,
              sections={"rule r": {"match": "f", "never": "hot, warm"}})
    rig.wait_scanned()
    append_slowly(rig, proxy, ["policy", "set", rig.mnt, "rule.r.match=other"])
    assert fetched(rig) < 2 * len(data)


@pytest.mark.s3_only
def test_a_pin_on_its_start_gives_way_to_a_first_write(rig, proxy):
    disk = Disk(rig, "disk", 32 * MIB)
    rig.hot, rig.index = disk.path / "hot", rig.root / "index"
    rig.cold.settings["connections"] = 1
    rig.mount({"f": pattern("f", 64 * MIB)}, hot=8 * MIB, warm=160 * MIB, prefetch=False,
              writeback_delay=NEVER)
    rig.tierfs("pin", "--partial", rig / "f")
    written = rig.tier("hot")["written_bytes"]
    append_slowly(rig, proxy, ["unpin", rig / "f"])
    assert rig.tier("hot")["written_bytes"] <= written + 8 * MIB
