"""An append sends only what is new, and a log that stays open reaches the cold tier."""

import errno
import os
import subprocess

import pytest

import cuts
from disks import Disk
from rig import NEVER
from s3_http import error_reply
from support import CHUNK, MIB, assert_same, assert_tree, opened, pattern, read_tree, run, wait_for
from test_crashes import stop_at

PART = 8 * MIB
LOG = pattern("log", 3 * PART + 12345)
APPENDING = os.O_WRONLY | os.O_CREAT | os.O_APPEND


def append(path, data):
    with opened(path, APPENDING) as fd:
        os.write(fd, data)


def sent(rig):
    return rig.tier("cold")["written_bytes"]


def written_to_disks(rig):
    """By the worker, as the kernel counts it."""
    with open(f"/proc/{rig.peek()['pid']}/io") as counters:
        return int(dict(line.split(": ") for line in counters)["wchar"])


def append_four_times(rig, count_bytes):
    rig.mount({"log": LOG}, writeback_delay=NEVER)
    rig.promote("log")
    expected = LOG
    for nth in range(4):
        line = pattern(nth, 100)
        before = count_bytes()
        append(rig / "log", line)
        rig.flush()
        assert 100 <= count_bytes() - before < CHUNK
        expected += line
        assert_same(rig.cold.read("log"), expected)
    rig.demote("log")
    assert_same((rig / "log").read_bytes(), expected)


@pytest.mark.directory_only
def test_an_append_to_a_directory_writes_about_its_own_size(rig):
    append_four_times(rig, lambda: written_to_disks(rig))
    assert (rig.cold.path / "log").stat().st_mtime_ns == (rig / "log").stat().st_mtime_ns
    assert not list((rig.cold.path / ".tierfs/tmp").iterdir())


@pytest.mark.s3_only
def test_an_append_to_s3_sends_about_its_own_size(rig, proxy):
    append_four_times(rig, lambda: proxy.counters()["bytes_up"])


@pytest.mark.s3_only
@pytest.mark.s3_profile("r2")
def test_an_append_across_parts_where_they_must_be_equal(rig):
    rig.mount({"log": LOG}, writeback_delay=NEVER)
    tail = pattern("tail", PART + 1)
    append(rig / "log", tail)
    rig.flush()
    assert_same(rig.cold.read("log"), LOG + tail)
    assert sent(rig) <= len(tail) + PART


@pytest.mark.s3_only
def test_a_log_is_appended_to_and_renamed(rig, proxy):
    rig.mount({"log": LOG}, writeback_delay=NEVER)
    append(rig / "log", b"last")
    (rig / "log").rename(rig / "log.1")
    rig.flush()
    assert proxy.counters()["bytes_up"] < CHUNK
    assert_tree(rig.cold.tree(), {"log.1": LOG + b"last"})


@pytest.mark.s3_only
@pytest.mark.s3_profile("gcs")
def test_a_server_without_part_copies_gets_the_whole_file(rig):
    rig.mount({"log": LOG}, writeback_delay=NEVER)
    for count in 1, 2:
        append(rig / "log", b"x")
        rig.flush()
        assert_same(rig.cold.read("log"), LOG + b"x" * count)
    assert sent(rig) == 2 * len(LOG) + 3
    assert not rig.cold.uploads()


@pytest.mark.s3_only
@pytest.mark.parametrize("code", ["AccessDenied", "InvalidObjectState"])
def test_an_object_that_cannot_be_copied_is_sent_whole(rig, proxy, code):
    rig.mount({"log": LOG}, writeback_delay=NEVER)
    append(rig / "log", b"x")
    proxy.inject(error_reply(403, code), "(?i)x-amz-copy-source-range")
    rig.flush()
    assert proxy.counters()["faults"]
    assert_same(rig.cold.read("log"), LOG + b"x")


@pytest.mark.parametrize("offset", [0, len(LOG) - 1])
def test_a_change_before_the_old_end_is_not_taken_for_an_append(rig, offset):
    rig.mount({"log": LOG}, writeback_delay=NEVER)
    expected = bytearray(LOG)
    with opened(rig / "log", os.O_RDWR) as fd:
        for _ in range(2):  # Against a finished file, and then against a snapshot.
            expected[offset] ^= 1
            os.pwrite(fd, expected[offset:offset + 1], offset)
            os.pwrite(fd, b"more", len(expected))
            expected += b"more"
            rig.flush()
            assert_same(rig.cold.read("log"), bytes(expected))


def test_an_append_does_not_touch_a_file_that_was_changed_outside(rig):
    rig.mount({"log": LOG}, writeback_delay=NEVER)
    append(rig / "log", b"ours")
    theirs = LOG + b"theirs"
    rig.cold.put({"log": theirs})
    rig.flush(expect=None)
    rig.flush(expect=None)
    tree = rig.cold.tree()
    assert_same(tree.pop("log"), theirs)
    assert list(tree.values()) == [LOG + b"ours"]


def test_a_version_keeps_the_bytes_from_before_an_append(rig):
    rig.mount({"d/log": LOG}, writeback_delay=NEVER, hot=128 * MIB)
    rig.tierfs("dataset", "create", rig / "d", "v1")
    append(rig / "d/log", b"more")
    rig.flush()
    assert sent(rig) < CHUNK
    rig.umount()
    rig.wipe("hot", "warm")
    rig.mount()
    assert_same((rig / "d@v1/log").read_bytes(), LOG)
    assert_same((rig / "d/log").read_bytes(), LOG + b"more")


@pytest.mark.once
def test_a_hard_link_in_the_cold_directory_keeps_its_bytes(rig):
    rig.cold.put({"log": LOG})
    os.link(rig.cold.path / "log", rig.root / "backup")
    rig.mount(writeback_delay=NEVER)
    append(rig / "log", b"more")
    rig.flush()
    assert_same(rig.cold.read("log"), LOG + b"more")
    assert_same((rig.root / "backup").read_bytes(), LOG)


@pytest.mark.once
def test_where_files_can_be_cloned_an_append_replaces_the_file_in_one_step(rig):
    image = rig.root / "cold.img"
    image.touch()
    os.truncate(image, 320 * MIB)
    if run("sh", "-c", 'mkfs.xfs -q -m reflink=1 "$0" && mount -o loop "$0" "$1"', image, rig.cold.path,
           expect=None).returncode:
        pytest.skip("needs XFS")
    rig.cold.put({"log": LOG})
    with open(rig.cold.path / "log", "rb") as before:
        rig.mount(writeback_delay=NEVER)
        rig.promote("log")
        written = written_to_disks(rig)
        append(rig / "log", b"more")
        rig.flush()
        assert written_to_disks(rig) - written < CHUNK
        assert_same(before.read(), LOG)
    assert_same(rig.cold.read("log"), LOG + b"more")


@pytest.mark.once
def test_an_append_that_fills_the_cold_disk_is_undone(rig):
    disk = Disk(rig, "cold")
    rig.mount({"log": LOG, "room": bytes(6 * MIB)}, writeback_delay=NEVER)
    tail = pattern("tail", 4 * MIB)  # The journal fits, and then the file does not.
    disk.fill(".hog")
    (rig.cold.path / "room").unlink()
    append(rig / "log", tail)
    assert os.strerror(errno.ENOSPC) in rig.flush(expect=1).stderr
    wait_for(lambda: rig.cold.read("log") == LOG, "the old file")
    (rig.cold.path / ".hog").unlink()
    rig.flush()
    assert_tree(rig.cold.tree(), {"log": LOG + tail})


def crash_while_appending(rig, tail):
    """Leaves half of the tail in the cold file."""
    stop_at(rig, "directory.appended")
    rig.mount({"log": LOG}, writeback_delay=NEVER)
    append(rig / "log", tail)
    flush = rig.spawn(rig.binary, "flush", rig.mnt, stderr=subprocess.DEVNULL)
    wait_for(lambda: "crash point directory.appended" in rig.log(), "the append")
    rig.kill()
    cuts.stop(flush)
    del rig.environment["TIERFS_CRASH_ONCE"]
    os.truncate(rig.cold.path / "log", len(LOG) + len(tail) // 2)


@pytest.mark.once
def test_half_an_append_is_no_conflict(rig):
    crash_while_appending(rig, b"a whole line\n")
    rig.mount()
    rig.flush()
    for tree in read_tree(rig.mnt), rig.cold.tree():
        assert_tree(tree, {"log": LOG + b"a whole line\n"})
    assert sent(rig) < CHUNK


@pytest.mark.once
@pytest.mark.parametrize("offset", [0, len(LOG) + 6])
def test_half_an_append_is_not_undone_once_someone_else_has_written(rig, offset):
    crash_while_appending(rig, b"a whole line\n")
    with opened(rig.cold.path / "log", os.O_WRONLY) as fd:
        os.pwrite(fd, b"theirs", offset)
    theirs = rig.cold.read("log")
    rig.mount()
    rig.flush(expect=None)
    rig.flush(expect=None)
    tree = rig.cold.tree()
    assert_same(tree.pop("log"), theirs)
    assert list(tree.values()) == [LOG + b"a whole line\n"]


@pytest.mark.once
@pytest.mark.timeout(120)
def test_with_default_settings_open_logs_arrive_within_a_minute_and_checkpoints_wait(rig):
    rig.mount_defaults.clear()
    old = {"resumed": LOG, "short": b"one\n", "rotated": b"one\n", "ckpt": b"finished", "padded": b"finished"}
    rig.mount(old)
    (rig / "rotated").rename(rig / "rotated.1")
    modes = {"new": "wb", "resumed": "ab", "short": "ab", "rotated": "ab", "ckpt": "wb", "padded": "r+b"}
    files = {name: open(rig / name, mode, buffering=0) for name, mode in modes.items()}
    try:
        files["ckpt"].write(b"finished, it may seem")
        files["padded"].seek(0, os.SEEK_END)
        files["padded"].write(b"half")
        for name in "new", "resumed", "short", "rotated":
            files[name].write(b"two\n")
        expected = old | {"new": b"two\n", "resumed": LOG + b"two\n", "short": b"one\ntwo\n",
                          "rotated": b"two\n", "rotated.1": b"one\n"}
        wait_for(lambda: all(rig.cold.read(name) == data for name, data in reversed(expected.items())),
                 "the logs", timeout=60)
        assert_tree(rig.cold.tree(), expected)
        assert sent(rig) < CHUNK
    finally:
        for file in files.values():
            file.close()


def test_a_large_file_that_is_written_slowly_is_sent_about_once(rig):
    rig.mount(snapshot_after="2s", hot=128 * MIB)
    written = b""
    with opened(rig / "f", os.O_WRONLY | os.O_CREAT) as fd:
        for nth in range(5):
            written += pattern(nth, PART + 100)
            os.write(fd, written[-PART - 100:])
            wait_for(lambda: sent(rig) >= len(written) and rig.cold.read("f") == written, "a snapshot")
        rig.flush()
        before_close = sent(rig)
    rig.flush()
    assert_same(rig.cold.read("f"), written)
    assert before_close < 2 * len(written)  # A snapshot may catch a write halfway, and end within a part.
    assert sent(rig) - before_close < CHUNK


@pytest.mark.once
def test_a_file_that_is_rewritten_in_place_is_not_sent_at_a_logs_pace(rig):
    rig.mount(snapshot_after="20s")
    with opened(rig / "db", os.O_RDWR | os.O_CREAT) as database, opened(rig / "log", APPENDING) as log:
        os.write(database, b"first")
        rig.flush()
        os.pwrite(database, b"second", 0)
        for lines in 1, 2:
            os.write(log, b"line\n")
            wait_for(lambda: rig.cold.read("log") == b"line\n" * lines, "a snapshot")
        assert rig.cold.read("db") == b"first"


@pytest.mark.once
def test_an_early_snapshot_does_not_stand_for_a_saved_checkpoint(rig):
    rig.mount({"ckpt1": b"old"}, snapshot_after="100s")
    with opened(rig / "ckpt2", os.O_WRONLY | os.O_CREAT) as fd:
        os.write(fd, b"half")
        rig.flush()
        os.write(fd, b" and the rest")
        os.fsync(fd)
        (rig / "ckpt1").unlink()
        wait_for(lambda: rig.cold.read("ckpt1") is None, "the removal")
        assert rig.cold.read("ckpt2") == b"half and the rest"
