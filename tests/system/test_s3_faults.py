"""A slow, faulty or unreachable bucket, and objects that change behind the mount's back."""

import errno
import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from rig import NEVER
from s3_proxy import error_reply, whole_reply
from support import (
    KIB, MIB, assert_same, assert_tree, dataset, fails_with, opened, pattern, read_mapped, read_range,
    read_tree, run, wait_for, write_tree,
)
from syscalls import injecting

pytestmark = pytest.mark.s3_only

OBJECT_GET = r"^GET [^?\s]* "
COMPLETION = r"^POST \S*uploadId="


def test_a_deep_path_opens_without_a_full_listing(rig, proxy):
    proxy.inject("delay", match="max-keys=1000", delay_s=600)
    rig.mount({"a/b/c/f": b"f", "a/other": b""})
    assert (rig / "a/b/c/f").read_bytes() == b"f"
    assert rig.peek()["unlisted_directories"] == 4


def test_the_scan_lists_in_parallel(rig, proxy):
    proxy.inject("delay", match=r"max-keys=1000&\S*%2Fd\d%2F", delay_s=600)
    rig.mount({f"d{n}/f": b"" for n in range(8)})
    wait_for(lambda: proxy.counters()["faults"] >= 8, "eight listings at once", timeout=20)


def test_a_slow_listing_is_not_asked_for_again(rig, proxy):
    rig.mount({"d/a": b"a"}, options=["no_scan"])
    proxy.inject("delay", match="max-keys=1000.*%2Fd%2F", delay_s=4)
    assert os.listdir(rig / "d") == ["a"] and proxy.counters()["faults"] == 1


def test_known_metadata_costs_no_request(rig, proxy):
    rig.mount(dataset("d", 20, 1), refresh="never")
    rig.wait_scanned()
    run("find", rig.mnt, "-ls")
    assert proxy.counters(reset=True)["HEAD"] <= 2 * 4  # Each directory's sample.
    assert run("find", rig.mnt, "-type", "f", "-ls").stdout.count("\n") == 20
    assert not proxy.counters()["requests"]
    rig.remount(refresh="1m")  # The listings are then repeated.
    assert run("find", rig.mnt, "-type", "f", "-ls").stdout.count("\n") == 20
    assert proxy.counters()["HEAD"] <= 2 * 4


@pytest.mark.parametrize("body", [
    "<ListBucketResult><IsTruncated>false</IsTruncated><Contents>",
    "<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>",
    "<Error><Code>InternalError</Code></Error>",
], ids=["cut", "no-token", "error"])
def test_an_incomplete_listing_is_an_error(rig, proxy, body):
    rig.cold.settings["outage"] = "0"
    rig.mount({"d/a": b"a"}, options=["no_scan"])
    proxy.inject(whole_reply(200, body), match="max-keys=1000")
    with fails_with(errno.EIO):
        os.listdir(rig / "d")
    proxy.heal()
    assert os.listdir(rig / "d") == ["a"]


def test_a_prefix_with_no_keys_does_not_keep_a_directory(rig, proxy):
    rig.mount({"d/a": b"a"})
    rig.wait_scanned()
    proxy.inject(whole_reply(200, "<ListBucketResult><IsTruncated>false</IsTruncated><CommonPrefixes><Prefix>"
                             f"{rig.cold.PREFIX}d/ghost/</Prefix></CommonPrefixes></ListBucketResult>"),
                 match=r"delimiter=\S*%2Fd%2F ")
    run("rm", "-r", rig / "d")
    (rig / "d").write_bytes(b"a file now")
    rig.flush()
    for tree in rig.cold.tree(), read_tree(rig.mnt):
        assert_tree(tree, {"d": b"a file now"})


def test_a_symlink_that_the_server_refuses_does_not_fail_its_directory(make_nodes, proxy):
    rig, other = make_nodes(2)
    rig.mount({"d/f": b"f"})
    (rig / "d/link").symlink_to("f")
    rig.flush()
    proxy.inject(error_reply(400, "InvalidRequest"), match=r"^(GET|HEAD) \S*/d/link ")
    other.mount()
    assert sorted(os.listdir(other / "d")) == ["f", "link"]
    with fails_with(errno.EIO):
        (other / "d/link").read_bytes()
    proxy.heal()
    other.refresh()
    assert os.readlink(other / "d/link") == "f"


def test_a_404_that_is_not_from_s3_is_not_absence(rig, proxy):
    rig.mount({"a": b"a", "b": b"b"}, options=["no_scan"])
    proxy.inject(whole_reply(404), match="/prefix/a ")
    with fails_with(errno.EIO):
        (rig / "a").stat()
    proxy.heal()
    assert (rig / "a").read_bytes() == b"a"


@pytest.mark.parametrize("read", [Path.read_bytes, read_mapped], ids=["read", "mmap"])
def test_concurrent_readers_cause_one_fetch(rig, proxy, read):
    data = pattern("f", 24 * MIB + 1)
    rig.mount({"f": data}, refresh="never")
    rig.wait_scanned()
    proxy.set(latency_s=0.02)
    proxy.counters(reset=True)
    with ThreadPoolExecutor(8) as pool:
        for got in pool.map(read, [rig / "f"] * 8):
            assert_same(got, data)
    assert proxy.counters()["bytes_down"] == len(data)


def test_a_footer_and_scattered_records_fetch_little(rig, proxy):
    data = pattern("f", MIB) * 60
    rig.mount({"f": data})
    assert_same(read_range(rig / "f", len(data) - 64_000, 64_000), data[-64_000:])
    rig.wait_closed()
    assert proxy.counters(reset=True)["bytes_down"] <= 2 * MIB
    with opened(rig / "f") as fd:
        for offset in (n * MIB + 7 for n in (30, 9, 41, 20)):
            assert_same(os.pread(fd, 4 * KIB, offset), data[offset:offset + 4 * KIB])
    rig.wait_closed()
    assert proxy.counters()["bytes_down"] <= 5 * MIB


@pytest.mark.no_prefetch
def test_connections_are_reused(rig, proxy):
    files = dataset("d", 40, KIB, classes=1)
    rig.mount(files)
    assert_tree(read_tree(rig.mnt), files)
    assert proxy.counters()["connections"] < 10


def test_a_cut_body_is_resumed_and_a_stalled_one_replaced(rig, proxy):
    files = {name: pattern(name, MIB) for name in ("cut", "stalled")}
    rig.mount(files, refresh="never")
    rig.wait_scanned()
    proxy.counters(reset=True)
    proxy.inject("cut", match=OBJECT_GET, limit=3)
    assert_same((rig / "cut").read_bytes(), files["cut"])
    assert (proxy.counters()["GET"], proxy.counters()["bytes_down"]) == (4, MIB)
    proxy.inject("delay", match=OBJECT_GET, limit=1, delay_s=600)
    assert_same((rig / "stalled").read_bytes(), files["stalled"])


@pytest.mark.parametrize("status, content_range, body", [
    (206, "bytes 1-4/5", "XXXX"), (206, "bytes 0-1/2", "XX"), (206, "bytes 0-1/4", "XXXX"), (200, None, "XX"),
], ids=["offset", "shorter-object", "length", "whole-but-short"])
def test_a_wrong_range_is_never_served(rig, proxy, status, content_range, body):
    rig.mount({"f": b"data"})
    headers = f"ETag: {rig.cold.head('f')['ETag']}\r\n"
    headers += f"Content-Range: {content_range}\r\n" if content_range else ""
    proxy.inject(whole_reply(status, body, headers), match=OBJECT_GET)
    with fails_with(errno.EIO):
        (rig / "f").read_bytes()


def test_readers_and_writers_ride_out_random_faults(rig, proxy):
    old = dataset("old", 40, 100 * KIB) | {"large": pattern("large", 12 * MIB)}
    new = dataset("new", 20, 100 * KIB) | {"new/large": pattern("new", 9 * MIB)}
    proxy.set(fault_rate=0.2, faults=["cut", "delay", "503", "lost", "error200"], delay_s=0.1, seed=1)
    rig.mount(old)
    with ThreadPoolExecutor(8) as pool:
        for tree in pool.map(read_tree, [rig.mnt] * 8):
            assert_tree(tree, old)
    write_tree(rig.mnt, new)
    (rig / "old/c0").rename(rig / "c0")
    rig.flush()
    assert_tree(rig.cold.tree(), {name.replace("old/c0", "c0"): value for name, value in (old | new).items()})
    assert proxy.counters()["faults"] > 20


@pytest.mark.parametrize("fault", ["lost", "error200"])
@pytest.mark.parametrize("match", [r"^PUT \S*/small ", COMPLETION, r"^PUT \S*/renamed\b"],
                         ids=["put", "completion", "copy"])
def test_a_bad_reply_to_a_write_is_neither_success_nor_conflict(rig, proxy, fault, match):
    rig.mount({"old": b"old", "small": b"before"})
    proxy.inject(fault, match, limit=1)
    files = {"small": b"small", "large": pattern("large", 9 * MIB)}
    write_tree(rig.mnt, files)
    (rig / "old").rename(rig / "renamed")
    rig.flush()
    assert proxy.counters()["faults"] == 1
    for tree in rig.cold.tree(), read_tree(rig.mnt):
        assert_tree(tree, files | {"renamed": b"old"})


def test_only_our_abandoned_uploads_are_aborted(rig, proxy):
    theirs = rig.cold.client.create_multipart_upload(Bucket=rig.cold.bucket, Key=f"{rig.cold.PREFIX}theirs")
    rig.mount()
    proxy.inject("delay", match="partNumber=", delay_s=600)
    (rig / "f").write_bytes(pattern("f", 9 * MIB))
    wait_for(lambda: proxy.counters()["faults"], "a part to be sent")
    assert len(rig.cold.uploads()) == 2
    rig.kill()
    proxy.heal()
    rig.mount()
    rig.flush()
    wait_for(lambda: len(rig.cold.uploads()) == 1, "the abort")
    assert rig.cold.uploads()[0]["Key"] == theirs["Key"]
    assert_same(rig.cold.read("f"), pattern("f", 9 * MIB))


def test_a_mount_works_offline_and_resumes(rig, proxy):
    files = {"d/cached": b"cached", "d/cold": b"cold"}
    rig.mount(files)
    rig.promote("d/cached")
    rig.wait_scanned()
    rig.umount()
    proxy.set(outage=True)
    rig.mount()
    assert sorted(os.listdir(rig / "d")) == ["cached", "cold"]
    assert (rig / "d/cached").read_bytes() == b"cached"
    (rig / "d/new").write_bytes(b"new")
    reader = rig.spawn("cat", rig / "d/cold", stdout=subprocess.PIPE)
    wait_for(lambda: not rig.tier("cold")["healthy"], "the outage to be seen")
    assert f"cannot reach 127.0.0.1:{proxy.port}" in rig.tierfs("status", rig.mnt).stdout
    assert rig.peek()["unflushed_files"] == 1 and reader.poll() is None

    proxy.heal()
    assert reader.communicate()[0] == b"cold"
    wait_for(lambda: rig.cold.read("d/new"), "the upload to resume")
    wait_for(lambda: rig.tier("cold")["healthy"], "the outage to end")


@pytest.mark.parametrize("size", [1, 3 * MIB], ids=["in-open", "in-read"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_read_that_waits_can_be_interrupted(rig, proxy, size, number):
    rig.cold.settings["outage"] = NEVER
    rig.mount({"f": bytes(size)})
    rig.wait_scanned()
    proxy.set(outage=True)
    reader = rig.spawn("env", "--default-signal=INT", "cat", rig / "f", stdout=subprocess.DEVNULL)
    wait_for(lambda: not rig.tier("cold")["healthy"], "the read to wait")
    reader.send_signal(number)
    assert reader.wait(timeout=30) == -number
    rig.umount()


def test_a_read_fails_once_the_outage_is_too_long(rig, proxy):
    rig.cold.settings["outage"] = "1s"
    rig.mount({"f": b"f"})
    rig.wait_scanned()
    proxy.inject(error_reply(503, "ServiceUnavailable"))
    with fails_with(errno.EIO):
        (rig / "f").read_bytes()
    assert "ServiceUnavailable" in rig.tier("cold")["error"]
    proxy.heal()
    assert (rig / "f").read_bytes() == b"f"


@pytest.mark.no_prefetch
def test_one_key_that_always_fails_has_its_own_deadline(rig, proxy):
    rig.cold.settings["outage"] = "3s"
    rig.mount({"bad": b"bad", "good": b"good"})
    rig.wait_scanned()
    proxy.inject(error_reply(500, "InternalError"), match=r"^GET \S*/bad ")
    reader = rig.spawn("cat", rig / "bad", stderr=subprocess.PIPE)
    wait_for(lambda: rig.refresh() and reader.poll(), "the read to fail while others succeed", timeout=60)
    assert b"Input/output error" in reader.communicate()[1]


def test_an_object_replaced_during_a_read_is_never_mixed(rig):
    old, new = pattern("old", 20 * MIB), pattern("new", 20 * MIB + 1)
    rig.mount({"f": old, "small": b"old"})
    assert (rig / "small").stat().st_size == 3
    with opened(rig / "f") as fd:
        assert_same(os.pread(fd, KIB, 0), old[:KIB])
        rig.cold.put({"f": new, "small": b"newer"})
        with fails_with(errno.ESTALE):
            os.pread(fd, KIB, 15 * MIB)
        assert_same((rig / "f").read_bytes(), new)
    assert (rig / "small").read_bytes() == b"newer"


def test_a_large_file_is_sent_while_its_copy_is_synced_but_appears_only_afterwards(rig, proxy):
    data = pattern("f", MIB) * 32
    rig.mount(hot=128 * MIB, writeback_delay=NEVER)
    (rig / "f").write_bytes(data)
    rig.wait_closed()
    with injecting(rig, "fsync", "delay_enter=600s", rig.copies("hot")) as syncing:
        flush = rig.spawn(rig.binary, "flush", rig.mnt)
        wait_for(lambda: syncing() and proxy.counters()["bytes_up"] >= 24 * MIB, "three parts of four")
        assert rig.cold.read("f") is None and flush.poll() is None
    assert flush.wait() == 0
    assert_same(rig.cold.read("f"), data)
