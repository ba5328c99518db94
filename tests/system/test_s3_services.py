"""Adapting to what a service lacks or limits. The proxy imitates each one: see s3_profiles.py."""

import errno
import gzip
import os
import shutil
import stat
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from s3_http import error_reply, whole_reply
from support import (
    DIRECTORY, KIB, MIB, Link, assert_same, assert_tree, dataset, fails_with, pattern, read_range, read_tree,
    wait_for, write_tree,
)

pytestmark = pytest.mark.s3_only

OBJECT_GET = r"^GET [^?\s]* "
PROBE = r"^\w+ \S*/\.tierfs/probe"
PART_WITH_MD5 = r"(?si)partNumber.*content-md5"
PART_WITHOUT_MD5 = r"(?si)^(?!.*content-md5).*partNumber"
ALL_SHARED = {"rule all": {"match": "**", "consistency": "shared"}}


def under(profile, *values):
    return pytest.param(*values, marks=pytest.mark.s3_profile(profile), id=profile)


def server(rig):
    return rig.tier("cold")["server"]


def save(rig, name, data=b"data"):
    (rig / name).write_bytes(data)
    rig.wait_closed()  # Or the flush may send a snapshot, and the file goes up again later.
    rig.flush()


def put_with(rig, name, data, **more):
    rig.cold.client.put_object(Bucket=rig.cold.bucket, Key=rig.cold.PREFIX + name, Body=data, **more)


@pytest.mark.parametrize("shown", [
    under("aws-scoped", "its probe did not finish"), under("gcs", "lacks put_if_free, put_if_match"),
    under("r2", "supports put_if_free, put_if_match"), under("1000-parts", "supports put_if_free"),
])
def test_a_checkpoint_is_saved_renamed_and_rotated(rig, shown):
    rig.mount({"data/a": b"a", "runs/old/model": b"old", "runs/latest": b"old"})
    assert (rig / "data/a").read_bytes() == b"a"
    saved = {"model": pattern("model", 9 * MIB), "state": b"state", "link": Link("model"), "logs": DIRECTORY}
    write_tree(rig / "runs/tmp", saved)
    rig.flush()
    (rig / "runs/tmp").rename(rig / "runs/new")
    (rig / "runs/latest").write_bytes(b"new")
    (rig / "runs/old/model").unlink()
    (rig / "runs/old").rmdir()
    rig.flush()
    tree = {"data/a": b"a", "runs/latest": b"new"} | {f"runs/new/{name}": saved[name] for name in saved}
    assert_tree(rig.cold.tree(), tree)
    assert shown in rig.tierfs("status", rig.mnt).stdout
    assert not [key for key in rig.cold.keys() if "probe" in key] and not rig.cold.uploads()
    rig.demote()
    assert_tree(read_tree(rig.mnt), tree)


@pytest.mark.parametrize("lacked", [under("gcs", "part_copy"), under("r2", "part_source_if_match")])
def test_a_large_file_is_renamed_on_the_server_all_the_same(rig, proxy, lacked):
    data = pattern("large", MIB) * 129
    rig.mount({"tmp": data})
    (rig / "tmp").rename(rig / "done")
    rig.flush()
    assert_tree(rig.cold.tree(), {"done": data})
    assert server(rig)["features"][lacked] is False and not rig.cold.uploads()
    if server(rig)["features"]["copy_source_if_match"]:
        assert proxy.counters()["bytes_down"] < MIB


@pytest.mark.s3_profile("gcs")
def test_a_copy_that_must_be_guarded_is_relayed_and_parts_are_not_tried_again(rig, proxy):
    files = {name: pattern(name, 9 * MIB) for name in "ab"}
    rig.mount(files, sections=ALL_SHARED)
    (rig / "a").rename(rig / "c")
    proxy.inject("503", match="(?s)partNumber.*x-amz-copy-source")
    (rig / "b").rename(rig / "d")
    assert_tree(rig.cold.tree(), {"c": files["a"], "d": files["b"]})
    assert not proxy.counters()["faults"]


def test_a_copy_whose_condition_fails_for_no_reason_is_relayed(rig, proxy):
    rig.mount({"a": b"a"})
    proxy.inject(error_reply(412, "PreconditionFailed"), match=r"x-amz-copy-source: ?\S*/a\r")
    (rig / "a").rename(rig / "b")
    rig.flush()
    assert_tree(rig.cold.tree(), {"b": b"a"})
    assert proxy.counters()["faults"] and server(rig)["features"].get("part_copy") is not False


@pytest.mark.s3_profile("2-parts")
def test_parts_grow_to_fit_the_limit(rig, proxy):
    data = pattern("f", 17 * MIB)
    rig.mount()
    # MinIO drops the connection of each PUT that the probe has it refuse. A part could get one, and go twice.
    save(rig, "small")
    save(rig, "first", data)
    assert server(rig)["parts_max"] == 2 and not rig.peek()["failing"]
    proxy.counters(reset=True)
    save(rig, "second", data)
    assert proxy.counters()["bytes_up"] < len(data) + MIB
    assert_tree(rig.cold.tree(), {"small": b"data", "first": data, "second": data})


@pytest.mark.s3_profile("plain")
def test_parts_are_checked_by_sha256_where_the_server_refuses_a_wrong_one(rig, proxy, cold_s3_server):
    data = pattern("f", MIB) * 64
    rig.mount(hot=256 * MIB)
    proxy.inject("delay", match=PART_WITH_MD5, delay_s=0)
    save(rig, "f", data)
    checks = cold_s3_server.kind != "seaweedfs"
    assert server(rig)["features"]["part_sha256"] is checks and rig.cold.head("f")["ETag"].endswith('-8"')
    with_md5 = proxy.counters()["faults"]  # A part that meets a closed connection is sent again.
    assert with_md5 == 0 if checks else with_md5 >= 8
    assert_tree(rig.cold.tree(), {"f": data})


@pytest.mark.s3_profile("plain")
@pytest.mark.parametrize("kind", ["ignores-it", "object-lock"])
def test_otherwise_they_have_an_md5(rig, proxy, kind):
    data = pattern("f", MIB) * 64
    rig.mount(hot=256 * MIB)
    if kind == "ignores-it":
        proxy.inject(whole_reply(200, ""), match=PART_WITHOUT_MD5)
    else:
        save(rig, "f", data[::-1])
        proxy.inject(error_reply(400, "InvalidRequest"), match=PART_WITHOUT_MD5)
    save(rig, "f", data)
    assert server(rig)["features"]["part_sha256"] is False and not rig.peek()["failing"]
    assert_tree(rig.cold.tree(), {"f": data})


@pytest.mark.s3_profile("plain")
def test_a_file_that_is_cut_short_while_its_parts_wait_is_sent_as_it_ends_up(rig, proxy):
    rig.mount(hot=256 * MIB)
    proxy.inject("503", match="partNumber=[2-8]&")
    (rig / "f").write_bytes(pattern("f", MIB) * 64)
    wait_for(lambda: proxy.counters()["faults"], "the parts to be tried")
    os.truncate(rig / "f", MIB)
    proxy.heal()
    rig.flush()
    assert_tree(rig.cold.tree(), {"f": pattern("f", MIB)})


@pytest.mark.s3_profile("gcs")
def test_an_object_stored_with_gzip_reads_as_stored(rig):
    stored = {"small": gzip.compress(bytes(10000)), "large": gzip.compress(pattern("f", 3 * MIB))}
    for name, data in stored.items():
        put_with(rig, name, data, ContentEncoding="gzip")
    rig.mount(options=["no_scan"])
    assert_same(read_range(rig / "large", len(stored["large"]) - 100, 100), stored["large"][-100:])
    assert_tree(read_tree(rig.mnt), stored)


@pytest.mark.s3_profile("r2")
def test_on_r2_a_missing_name_costs_no_second_request(rig, proxy):
    proxy.inject("delay", match="max-keys=1000", delay_s=600)
    rig.mount({"a": b"a"})
    assert not any((rig / f"absent{n}").exists() for n in range(5))
    assert proxy.counters()["GET"] == 1 and proxy.counters()["HEAD"] >= 5


@pytest.mark.s3_profile("plain")
@pytest.mark.parametrize("reply", [error_reply(500, "InternalError"), error_reply(429, "TooManyRequests")],
                         ids=["failing", "throttled"])
def test_a_probe_that_gets_no_answer_is_made_again(rig, proxy, reply):
    rig.mount()
    proxy.inject(reply, match=f"(?s){PROBE}.*if-match")
    save(rig, "f")
    assert server(rig)["features"] == {"put_if_free": True} and server(rig)["probe_error"]
    proxy.heal()
    wait_for(lambda: save(rig, "f") or not server(rig)["probe_error"], "another probe")
    assert server(rig)["features"]["put_if_match"]
    assert not [key for key in rig.cold.keys() if "probe" in key]


@pytest.mark.s3_profile("aws-scoped")
def test_writes_are_conditional_though_the_probe_is_denied(rig, proxy):
    rig.mount({"old": b"old"})
    proxy.inject(error_reply(403, "AccessDenied"), match="(?s)^PUT(?!.*\nif-(none-)?match)")
    save(rig, "old")
    save(rig, "new")
    assert_tree(rig.cold.tree(), {"old": b"data", "new": b"data"})
    assert not proxy.counters()["faults"] and not server(rig)["features"]


@pytest.mark.s3_profile("plain")
def test_a_policy_may_deny_every_upload_without_a_condition(rig, proxy):
    rig.mount({"old": b"old"})
    proxy.inject(error_reply(403, "AccessDenied"),
                 match=r"(?s)^(PUT [^?\s]* |POST \S*uploadId)(?!.*\n(if-(none-)?match|x-amz-copy-source))")
    tree = {"old": b"new", "d/large": pattern("f", 9 * MIB)}
    write_tree(rig.mnt, tree)
    rig.flush()
    assert_tree(rig.cold.tree(), tree)
    assert not server(rig)["probe_error"]


@pytest.mark.s3_profile("aws-scoped")
@pytest.mark.parametrize("reply", [error_reply(501, "NotImplemented"), error_reply(412, "Failed")],
                         ids=["refused", "never-met"])
def test_an_untried_condition_that_does_not_work_is_dropped(rig, proxy, reply):
    rig.mount({"f": b"old"})
    proxy.inject(reply, match="(?s)^PUT.*\nif-match")
    save(rig, "f")
    assert_tree(rig.cold.tree(), {"f": b"data"})
    assert server(rig)["features"] == {"put_if_match": False}


@pytest.mark.s3_profile("plain")
def test_a_completion_goes_without_a_condition_that_is_refused(rig, proxy):
    rig.mount()
    proxy.inject(error_reply(501, "NotImplemented"), match=r"(?s)^POST \S*uploadId.*\nif-none-match")
    save(rig, "f", pattern("f", 9 * MIB))
    assert_same(rig.cold.read("f"), pattern("f", 9 * MIB))
    assert server(rig)["features"]["completion_conditions"] is False


@pytest.mark.s3_profile("gcs")
def test_a_throttled_write_checks_again_what_it_replaces(rig, proxy):
    rig.mount({"f": b"old"})
    proxy.inject("503", match=r"^PUT \S*/f ")
    (rig / "f").write_bytes(b"ours")
    wait_for(lambda: proxy.counters()["faults"], "the write to be throttled")
    rig.cold.put({"f": b"theirs"})
    proxy.counters(reset=True)
    wait_for(lambda: proxy.counters()["faults"] or rig.peek()["conflicts"], "another try")
    proxy.heal()
    rig.flush(expect=None)
    wait_for(lambda: sorted(rig.cold.tree().values()) == [b"ours", b"theirs"], "both versions")


@pytest.mark.no_prefetch
def test_throttling_slows_requests_down_and_is_no_outage(rig, proxy):
    files = dataset("d", 16, KIB, classes=1)
    rig.mount(files)
    rig.wait_scanned()
    proxy.inject(error_reply(400, "RequestRateLimitExceeded"), match=OBJECT_GET)
    with ThreadPoolExecutor(16) as pool:
        try:
            reads = {name: pool.submit((rig / name).read_bytes) for name in files}
            began = time.monotonic()
            wait_for(lambda: proxy.counters()["faults"] >= 16 * 6 and time.monotonic() > began + 4, "retries")
            # The pauses double from 0.1 s, and a pause is half of its limit on average.
            assert proxy.counters()["faults"] < 16 * (9 + (time.monotonic() - began) / 5)
            assert rig.tier("cold")["healthy"] and server(rig)["request_limit"] <= 24
            assert "it is throttling" in rig.tierfs("status", rig.mnt).stdout
        finally:
            proxy.heal()
        assert {name: read.result() for name, read in reads.items()} == files
    assert "failing" not in rig.log()


@pytest.mark.no_prefetch
def test_after_throttling_fewer_requests_go_at_once(rig, proxy):
    rig.cold.settings["connections"] = 8
    files = dataset("d", 8, KIB, classes=1)
    rig.mount(files | {f"first{n}": b"x" for n in range(2)})
    rig.wait_scanned()
    for n in range(2):
        proxy.inject("503", match=OBJECT_GET, limit=1)
        (rig / f"first{n}").read_bytes()
    assert server(rig)["request_limit"] == 2
    proxy.inject("delay", match=OBJECT_GET, delay_s=0.3)
    proxy.counters(reset=True)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: (rig / name).read_bytes(), files))
    assert 2 <= proxy.counters()["most_at_once"] <= 4 and server(rig)["request_limit"] > 2


def test_a_retry_after_a_server_error_takes_a_new_connection(rig, proxy):
    rig.mount({"f": b"f"})
    rig.wait_scanned()
    before = proxy.counters()["connections"]
    proxy.inject(error_reply(500, "InternalError"), match=OBJECT_GET, limit=before + 2)
    assert (rig / "f").read_bytes() == b"f"
    assert proxy.counters()["connections"] >= before + 3


@pytest.mark.s3_profile("plain")
def test_attributes_are_stored_on_the_object_of_another_client_too(rig):
    rig.mount({"theirs": b"theirs"})
    before = rig.cold.version("theirs")
    save(rig, "ours")
    for name in "theirs", "ours":
        os.chown(rig / name, 12, 34)
        (rig / name).chmod(0o640)
    rig.flush()
    assert rig.cold.version("theirs")[0] == before[0]
    for name in "theirs", "ours":
        assert rig.cold.metadata(name)["tierfs"].startswith("1 100640 12 34 ")
    rig.refresh()

    def recover_from_the_backup():
        rig.tierfs("backup", rig.mnt)
        rig.umount()
        shutil.rmtree(rig.hot / "index")
        rig.tierfs("recover", *rig.mount_arguments()[1:])
        rig.mount()

    for then in rig.remount, recover_from_the_backup:
        then()
        seen = (rig / "theirs").stat()
        assert (seen.st_uid, seen.st_gid, stat.S_IMODE(seen.st_mode)) == (12, 34, 0o640)


def test_an_object_that_needs_its_owners_key_does_not_fail_its_directory(rig, proxy):
    message = "The object was stored using a form of Server Side Encryption."
    proxy.inject(error_reply(400, "InvalidRequest", message), match=r"^GET \S*/like-a-link ")
    rig.mount({"d/like-a-link": bytes(4391), "d/other": b""})
    assert sorted(os.listdir(rig / "d")) == ["like-a-link", "other"]
    with fails_with(errno.EIO):
        (rig / "d/like-a-link").read_bytes()
    assert "SSE-C" in rig.log()


def test_a_server_that_wants_virtual_hosts_says_how(rig, proxy):
    proxy.inject(error_reply(403, "PathStyleRequestNotAllowed"))
    assert "addressing = virtual" in rig.refused_mount()


def test_an_archive_class_is_warned_of(rig):
    rig.cold.settings["storage_class"] = "deep_archive"
    rig.mount()
    (rig / "f").write_bytes(b"f")
    wait_for(lambda: "until they are restored" in rig.log(), "the warning")
    (rig / "f").unlink()


def test_on_seaweedfs_a_backslash_reaches_no_other_key(rig, proxy, cold_s3_server):
    if cold_s3_server.kind != "seaweedfs":
        proxy.set(profile="seaweedfs")
    rig.mount({"a/b": b"b"}, options=["no_scan"])
    assert not (rig / "a\\b").exists()
    with fails_with(errno.EINVAL):
        (rig / "a\\b").write_bytes(b"other")
    assert_tree(rig.cold.tree(), {"a/b": b"b"})


@pytest.mark.s3_profile("plain")
@pytest.mark.parametrize("profile", ["seaweedfs", "unnamed"])
def test_what_may_be_seaweedfs_copies_no_part_of_an_encrypted_object(rig, proxy, cold_s3_server, profile):
    if cold_s3_server.kind == "ceph":
        pytest.skip("this Ceph has no KMS")
    proxy.set(profile=profile)
    data = pattern("f", 9 * MIB)
    put_with(rig, "a", data, ServerSideEncryption="AES256")
    rig.mount(sections=ALL_SHARED)
    proxy.inject("delay", match="(?s)partNumber.*x-amz-copy-source", delay_s=0)
    (rig / "a").rename(rig / "b")
    assert_tree(rig.cold.tree(), {"b": data})
    assert not proxy.counters()["faults"]
