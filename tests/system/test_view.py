"""With default settings, a mount shows what others have done to the cold tier (I11).

The promises are about time, so these tests do let time pass. Where a bound is a minute, a shorter `refresh`
stands in for it, and tests/bench/cases_view.py has the real one.
"""

import errno
import os
import time

import pytest

from support import (
    CHUNK, DIRECTORY, assert_same, assert_tree, fails_with, opened, pattern, read_tree, run, wait_for,
)
from test_compression import TEXT, mount_compressed
from views import BY_NAME_S, mount_all

PAUSE_S = 3.1  # After this long without an open, the next is a new job's.


def test_new_names_are_found_within_two_seconds(rig):
    mount_all([rig], {"set/old": b"old"})
    new = {"set/new": b"new", "other/train/a/f": b"f"}
    assert not any((rig / name).exists() for name in new)
    rig.cold.put(new)
    time.sleep(BY_NAME_S)
    assert {name: (rig / name).read_bytes() for name in new} == new
    assert_tree(read_tree(rig.mnt), new | {"set/old": b"old"})


@pytest.mark.once
def test_a_large_directory_is_asked_for_one_name(rig):
    mount_all([rig], {f"d/{n}": b"" for n in range(4100)} | {"d/f": b"old"})
    assert (rig / "d/f").read_bytes() == b"old"
    rig.umount()
    rig.cold.put({"d/f": b"new", "d/sub/g": b"g", "d/unasked": b"", "d/unasked too": b""})
    rig.cold.remove("d/7")
    rig.mount()
    assert (rig / "d/f").read_bytes() == b"new" and (rig / "d/sub/g").read_bytes() == b"g"
    assert rig.peek()["files"] == 4102, "it was listed"
    assert not (rig / "d/7").exists()
    assert len(os.listdir(rig / "d")) == 4103


@pytest.mark.parametrize("away", ["unmounted", "idle", "restarted"])
def test_the_first_open_gives_the_new_bytes(rig, away):
    old = {"a/b/same": b"same", "a/b/f": b"old", "a/large": pattern("old", 2 * CHUNK), "a/gone": b"x"}
    mount_all([rig], old)
    rig.promote()
    read_tree(rig.mnt)
    if away == "unmounted":
        rig.umount()
    new = {"a/b/f": b"newer", "a/large": pattern("new", 2 * CHUNK)}
    rig.cold.put(new)
    rig.cold.remove("a/gone")
    {"unmounted": rig.mount, "idle": lambda: time.sleep(PAUSE_S), "restarted": rig.kill_worker}[away]()
    assert (rig / "a/b/same").read_bytes() == b"same" and rig.where("a/b/same")["tier"] == "hot"
    for name, data in new.items():
        assert_same((rig / name).read_bytes(), data)
    with fails_with(errno.ENOENT):
        (rig / "a/gone").read_bytes()


@pytest.mark.once
@pytest.mark.parametrize("command", ["promote", "pin"])
def test_a_command_finds_the_files_that_an_old_listing_lacks(rig, command):
    old, new = {"set/a/b/old": b"old", "set/a/gone": b"x"}, {"set/a/b/new": b"new", "set/a/c/new": b"new"}
    mount_all([rig], old)
    rig.umount()
    rig.cold.put(new)
    rig.cold.remove("set/a/gone")
    rig.mount()
    rig.tierfs(command, rig / "set")
    assert rig.tiers("set") == dict.fromkeys([*new, "set/a/b/old"], "hot")


@pytest.mark.s3_only
def test_a_name_that_is_gone_casts_doubt_on_its_neighbours(rig, proxy):
    proxy.inject("delay", match="max-keys=1000.*%2Fd%2F", delay_s=600)
    rig.mount({"d/1": b"", "d/2": b""}, options=["no_scan"])
    names = "d/1", "d/2"
    for name in names:
        (rig / name).stat()
        rig.cold.remove(name)
    wait_for(lambda: rig.peek()["view_age_s"] > PAUSE_S + 1, "the next open to be a new job's")
    for name in names:
        with fails_with(errno.ENOENT), opened(rig / name):
            pass


@pytest.mark.once
def test_a_file_that_another_job_holds_is_replaced_too(rig):
    mount_all([rig], {"f": b"old"})
    with opened(rig / "f") as fd:
        rig.cold.put({"f": b"new"})
        time.sleep(PAUSE_S)
        assert (rig / "f").read_bytes() == b"new"
        assert os.pread(fd, 10, 0) == b"old"


@pytest.mark.once
def test_stat_alone_is_current_after_an_idle_interval(rig):
    """Every name and attribute is in the kernel, and the job's paths are relative."""
    mount_all([rig], {"d/f": b"old", "d/gone": b""})
    read_tree(rig.mnt)
    rig.tierfs("policy", "set", rig.mnt, "mount.refresh=2s", "limits.refresh_rate=1")
    rig.remount()
    with opened(rig / "d") as d:
        assert [os.stat(name, dir_fd=d).st_size for name in ("f", "gone")] == [3, 0]
        rig.cold.put({"d/f": b"longer"})
        rig.cold.remove("d/gone")
        time.sleep(2)
        assert os.stat("f", dir_fd=d).st_size == 6 and not os.access("gone", os.F_OK, dir_fd=d)


@pytest.mark.parametrize("size", [0, 5, 3 * CHUNK + 5])
def test_an_open_handle_follows_a_log(make_nodes, size):
    """As TensorBoard does: it opens the file once, and reads on from where it was."""
    first = pattern("first", size)
    writer, reader = mount_all(make_nodes(2), {"run/events": first}, refresh="1s")
    whole = first
    with open(reader / "run/events", "rb", buffering=0) as file:
        assert_same(file.read(), first)
        if first:
            reader.wait_tier("run/events", "hot")
        for more in b"second", pattern("third", CHUNK + 1), b"fourth":
            with open(writer / "run/events", "ab") as log:
                log.write(more)
            whole += more
            wait_for(lambda: os.fstat(file.fileno()).st_size == len(whole), "the log to grow")
            assert_same(file.read(), more)
        assert os.fstat(file.fileno()).st_ino == (reader / "run/events").stat().st_ino

        writer.flush()
        writer.cold.put({"run/events": b"x" + whole})
        wait_for(lambda: (reader / "run/events").stat().st_size > len(whole), "the other file")
        assert_same(os.pread(file.fileno(), len(whole) + 1, 0), whole)
    assert_same((reader / "run/events").read_bytes(), b"x" + whole)


@pytest.mark.once
@pytest.mark.parametrize("size", [5, 3 * CHUNK + 5])
def test_a_log_that_gets_no_copy_is_followed_too(rig, size):
    log = pattern("log", size + 2 * CHUNK)
    mount_all([rig], {"log": log[:size]}, sections={"rule cold": {"match": "log", "never": "hot, warm"}})
    with open(rig / "log", "rb", buffering=0) as file:
        assert_same(file.read(), log[:size])
        for end in size + 1, len(log):
            rig.cold.put({"log": log[:end]})
            rig.refresh()
            assert_same(file.read(), log[size:end])
            size = end
        assert rig.where("log")["tier"] == "cold"
        rig.cold.put({"log": b"x" + log})
        rig.refresh()
        assert file.read() == b""


def follow_twice(rig, name, log):
    with open(rig / name, "rb", buffering=0) as file:
        assert_same(file.read(), log)
        for more in pattern("more", 2 * CHUNK), b"and more":
            wait_for(lambda: rig.flash("used_bytes"), "a chunk to be stored")
            rig.cold.put({name: (log := log + more)})
            rig.refresh()
            assert_same(file.read(), more)
    assert_same((rig / name).read_bytes(), log)
    rig.wait_closed()
    rig.tierfs("scrub", rig.mnt)


@pytest.mark.also_with_defaults
def test_so_is_a_log_that_is_larger_than_flash(rig):
    log = pattern("log", 12 * CHUNK + 5)
    mount_all([rig], {"log": log}, hot=8 * CHUNK, warm=None)
    follow_twice(rig, "log", log)


@pytest.mark.once
def test_so_is_a_compressed_log(rig):
    mount_compressed(rig)
    follow_twice(rig, "f", TEXT)


@pytest.mark.once
def test_a_trace_has_the_reads_of_a_logs_new_end(rig):
    log, trace = pattern("log", 8 * CHUNK), rig.root / "job.trace"
    mount_all([rig], {"log": log[:2 * CHUNK]}, sections={"rule cold": {"match": "log", "never": "hot, warm"}})
    with rig.tracing(trace), open(rig / "log", "rb", buffering=0) as file:
        file.read()
        wait_for(lambda: b"log" in trace.read_bytes().rpartition(b"never")[2], "the trace to name the file")
        rig.cold.put({"log": log})
        rig.refresh()
        assert_same(file.read(), log[2 * CHUNK:])
    assert rig.simulate(trace, "--no-curve")["tierfs"]["fetched_bytes"] >= len(log)


@pytest.mark.s3_only
def test_the_new_end_of_a_log_counts_as_memory(rig, proxy):
    mount_all([rig], {"log": b"one"})
    with opened(rig / "log"):
        rig.wait_tier("log", "hot")
        proxy.inject("delay", match=r"^GET \S*/log ", delay_s=600)
        rig.cold.put({"log": b"one" + bytes(20 * CHUNK)})
        rig.spawn(rig.binary, "refresh", rig.mnt)
        wait_for(lambda: rig.peek()["buffer_bytes"] >= 20 * CHUNK, "the memory to be counted", timeout=10)
        proxy.heal()


def test_a_followed_log_leaves_a_sound_copy(rig):
    mount_all([rig], {"log": b"one"})
    with opened(rig / "log") as fd:
        rig.wait_tier("log", "hot")
        rig.cold.put({"log": b"one" + pattern("two", 2 * CHUNK)})
        assert "1 changed" in rig.refresh().stderr
        assert_same(os.pread(fd, 3 * CHUNK, 0), rig.cold.read("log"))
    rig.remount()
    assert rig.where("log")["tier"] == "hot" and rig.flash("used_bytes") > 2 * CHUNK
    rig.tierfs("scrub", rig.mnt)
    rig.tierfs("fsck", rig.mnt)


@pytest.mark.once
def test_a_job_can_enter_a_directory_that_it_waited_for(rig):
    mount_all([rig], {"d": DIRECTORY})
    script = 'until cd "$0" 2>&-; do sleep .05; done; sleep .2; env pwd -P'
    waiting = rig.spawn("sh", "-ec", script, rig / "d/new")
    rig.cold.put({"d/new/f": b""})
    assert waiting.wait(30) == 0


@pytest.mark.once
def test_a_name_that_a_loader_probed_for_is_still_found(rig):
    mount_all([rig], {"set/f": b""})
    assert not any((rig / f"set/{n}.json").exists() for n in range(100))
    rig.cold.put({"set/0.json": b"", "set/99.json": b""})
    time.sleep(BY_NAME_S)
    assert (rig / "set/99.json").exists() and (rig / "set/0.json").exists()


@pytest.mark.s3_only
def test_a_slow_server_is_not_taken_for_a_silent_one(rig, proxy):
    mount_all([rig], {"a/f": b"", "b/f": b""})
    time.sleep(1)
    for folder, latency_s in ("a", 1.1), ("b", 2.1):
        assert (rig / folder / "f").exists()
        rig.cold.put({f"{folder}/new": b""})
        proxy.set(latency_s=latency_s)
        assert (rig / folder / "new").exists()


@pytest.mark.s3_only
def test_a_removed_directory_stays_away_though_the_server_lists_its_prefix(rig):
    client, bucket = rig.cold.client, rig.cold.bucket
    client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    old = {f"run/step{n}/model/weights": b"old" for n in range(10)}
    rig.mount(old | {"run/log": b"log"})
    run("rm", "-r", *(rig / "run").glob("step*"))
    rig.flush()
    listing = client.list_objects_v2(Bucket=bucket, Prefix=f"{rig.cold.PREFIX}run/", Delimiter="/")
    if not listing.get("CommonPrefixes"):
        pytest.skip("this server lists no prefix of deleted objects")
    rig.refresh()
    assert os.listdir(rig / "run") == ["log"]
    rig.cold.put({"run/step7/model/weights": b"new"})
    rig.refresh()
    assert_tree(read_tree(rig / "run"), {"log": b"log", "step7/model/weights": b"new"})


@pytest.mark.once
def test_refresh_takes_a_path_that_is_not_known(rig):
    mount_all([rig], {"a/f": b"", "b/f": b""}, refresh="never")
    assert not (rig / "a/new").exists()
    rig.cold.put({"a/new/deep/f": b"f", "b/new": b""})
    assert not (rig / "a/new").exists()
    rig.refresh("a/new/deep")
    assert (rig / "a/new/deep/f").read_bytes() == b"f" and not (rig / "b/new").exists()
    assert "No such file" in rig.refresh("a/typo/f", expect=1).stderr


@pytest.mark.s3_only
def test_a_prefix_with_nothing_in_it_gets_a_message(rig):
    rig.cold.put({"f": b""})
    right = rig.cold.address
    for rig.cold.address, warned in (right + "x", True), (right, False):
        message = run(rig.binary, *rig.mount_arguments(), env=rig.environment).stderr
        assert (f"{rig.cold.address}" in message and "check the prefix" in message) == warned
        rig.umount()
        rig.wipe("hot", "warm")
