"""How keys become names and files become objects."""

import contextlib
import errno
import os
import re
import stat

import botocore.exceptions
import pytest

from s3_proxy import error_reply, whole_reply
from support import (
    DIRECTORY, MIB, Link, assert_same, assert_tree, fails_with, pattern, read_tree, run, wait_for,
    write_tree,
)

pytestmark = pytest.mark.s3_only


def files_of(tree):
    return {name: value for name, value in tree.items() if value != DIRECTORY}


def test_awkward_keys_keep_their_names_both_ways(rig, cold_s3_server):
    names = ["a b", "a+b", "a%2Bb", "100%", "new\nline", "tab\t", " lead", "trail ", "caf\u00e9",
             "cafe\u0301", "\U0001f600", "<&>\"'", "?x=1#y", "back\\slash", "\x01", "~*:;", "@s3f-00000000-x"]
    if cold_s3_server.kind == "seaweedfs":
        names.remove("back\\slash")  # It cannot hold one: see test_s3_services.py.
    tree = {f"{name}/{name}": name.encode() for name in names}
    rig.mount({f"old/{name}": value for name, value in tree.items()})
    assert_tree(read_tree(rig / "old"), tree)
    write_tree(rig / "written", tree)
    (rig / "old").rename(rig / "moved")
    rig.flush()
    both = {f"{top}/{name}": tree[name] for name in tree for top in ("written", "moved")}
    assert_tree(rig.cold.tree(), both)


def test_large_files_are_renamed_from_the_key_named_and_not_from_its_decoding(rig):
    names = ["a%2Bb", "a+b", "100%", "a?b+c", "a?b c"]
    tree = {name: pattern(name, 9 * MIB) for name in names}
    rig.mount({f"d/{name}": data for name, data in tree.items()},
              sections={"rule d": {"match": "/d", "consistency": "shared"}})
    for name in names:
        (rig / "d" / name).rename(rig / "d" / f"{name}.moved")
    rig.flush()
    assert_tree(rig.cold.tree(), {f"d/{name}.moved": data for name, data in tree.items()})


@pytest.mark.parametrize("keys", [
    ["/a", "d//a", "d///a"], ["./a", "d/.", "d/../a", "../a"], ["a", "a.b", "a/b"], ["d/", "d/a"],
    [".tierfs"], ["x" * 256, "x" * 255 + "y", "\u00e9" * 200 + "/a"],
], ids=["slashes", "dots", "also-a-prefix", "slash-with-data", "private", "long"])
def test_keys_that_cannot_be_names_get_stable_aliases(rig, cold_s3_server, keys):
    if cold_s3_server.kind == "seaweedfs" and {"../a", ".tierfs"} & set(keys):
        pytest.skip("SeaweedFS keeps keys as paths; run with TIERFS_S3_SERVER=ceph")
    if cold_s3_server.kind == "minio" and "d/" in keys and "sse" in rig.cold.settings:
        pytest.skip("MinIO gives no ETag for an encrypted key that ends in a slash")
    with contextlib.suppress(botocore.exceptions.ClientError):
        for key in keys:
            rig.cold.put({key: key.encode()})
    if not set(keys) <= set(rig.cold.keys()) or any(rig.cold.body(key) != key.encode() for key in keys):
        pytest.skip(f"{cold_s3_server.kind} cannot hold these keys; run with TIERFS_S3_SERVER=ceph")
    rig.mount()
    shown = files_of(read_tree(rig.mnt))
    assert sorted(shown.values()) == sorted(key.encode() for key in keys)

    rig.umount()
    rig.wipe("hot", "warm")
    rig.mount(options=["no_scan"])
    for name, key in shown.items():
        assert (rig / name).read_bytes() == key
        (rig / name).write_bytes(b"new " + key)
    rig.flush()
    assert [rig.cold.body(key) for key in keys] == [f"new {key}".encode() for key in keys]
    for name in shown:
        (rig / name).unlink()
    rig.flush()
    assert not [key for key in rig.cold.keys() if rig.cold.body(key)]


def test_a_listing_of_such_keys_leaves_none_out(rig, proxy):
    """Runs on any server, as the listing is the proxy's."""
    prefix = f"{rig.cold.PREFIX}d/"
    keys = "".join(f"<Contents><Key>{prefix}{key}</Key><Size>{size}</Size><ETag>e</ETag></Contents>"
                   for size, key in enumerate(["", "%00", "..", "a", "x" * 300], 1))
    prefixes = "".join(f"<CommonPrefixes><Prefix>{prefix}{key}/</Prefix></CommonPrefixes>"
                       for key in ["", ".", "a"])
    body = (f"<ListBucketResult><IsTruncated>false</IsTruncated><EncodingType>url</EncodingType>"
            f"{keys}{prefixes}</ListBucketResult>")
    proxy.inject(whole_reply(200, body), match="max-keys=1000&.*%2Fd%2F ")
    rig.mount({"d/a": b"a"})
    shown = sorted(re.sub("-[0-9a-f]{8}-([0-9a-f]{32})?", "-", name) for name in os.listdir(rig / "d"))
    assert shown == ["@s3F--300-" + "x" * 160, *"@s3d- @s3d-. @s3f- @s3f-%00 @s3f-.. @s3f-a a".split()]


def test_names_that_cannot_be_keys_are_refused_at_once(rig):
    rig.mount({"tree/" + "f" * 200: b"f", "file": b""})
    deep = rig / "/".join(["d" * 200] * 4)
    deep.mkdir(parents=True)
    room = 1024 - len(rig.cold.PREFIX) - 4 * 201
    makers = [lambda path: path.write_bytes(b""), os.mkdir, lambda path: os.symlink("a", path),
              lambda path: os.rename(rig / "file", path), lambda path: os.link(rig / "file", path)]
    for make in makers:
        with fails_with(errno.EINVAL, errno.EILSEQ):
            make(rig / os.fsdecode(b"\xff"))
        with fails_with(errno.ENAMETOOLONG):
            make(deep / ("x" * (room + 1)))
    with fails_with(errno.ENAMETOOLONG):
        (rig / "tree").rename(deep / "a-longer-name")
    rig.flush()
    rig.wait_status(queued_changes=0)


def test_a_fresh_node_sees_links_and_empty_directories(rig):
    rig.mount()
    tree = {"link": Link("../a b"), "hollow/deep": DIRECTORY, "file": b"data", "like-a-link": b"x" * 4391}
    write_tree(rig.mnt, tree)
    (rig / "file").chmod(0o751)
    os.utime(rig / "file", ns=(0, 1234567890123456789))
    rig.flush()
    assert rig.cold.metadata("file")["tierfs"].startswith("1 100751 0 0 1234567890123456789 ")

    rig.umount()
    rig.wipe("hot", "warm")
    rig.cold.settings |= {"uid": 12, "gid": 34, "file_mode": "0640", "directory_mode": "0750"}
    rig.mount({"their/file": b"x"})
    assert_tree(read_tree(rig.mnt), tree | {"their/file": b"x"})
    seen = (rig / "file").stat()
    assert (seen.st_uid, stat.S_IMODE(seen.st_mode), seen.st_mtime_ns) == (0, 0o751, 1234567890123456789)
    for name, mode in [("their/file", 0o640), ("their", 0o750)]:
        seen = (rig / name).stat()
        assert (seen.st_uid, seen.st_gid, stat.S_IMODE(seen.st_mode)) == (12, 34, mode)
        assert seen.st_mtime > rig.root.stat().st_mtime - 3600


def test_a_rename_is_settled_by_copies_on_the_server(rig, proxy):
    tree = {"large": pattern("large", MIB) * 130} | {f"d/{n}": pattern(n, 50_000) for n in range(10)}
    rig.cold.client.put_object(Bucket=rig.cold.bucket, Key=f"{rig.cold.PREFIX}a/typed", Body=b"t",
                               ContentType="text/x-t", Metadata={"theirs": "kept  as is"})
    theirs = rig.cold.metadata("a/typed")["theirs"]
    rig.mount({f"a/{name}": value for name, value in tree.items()})
    rig.wait_scanned()
    proxy.set(outage=True)
    (rig / "a").rename(rig / "b")
    proxy.heal()
    rig.flush()
    assert_tree(rig.cold.tree(), {f"b/{name}": value for name, value in (tree | {"typed": b"t"}).items()})
    assert proxy.counters()["bytes_up"] + proxy.counters()["bytes_down"] < 50_000
    if rig.tier("cold")["server"]["features"]["part_copy"]:
        assert rig.cold.head("b/large")["ETag"].endswith('-2"')
    else:
        assert os.environ.get("TIERFS_S3_PROFILE") == "gcs"
    assert rig.cold.head("b/typed")["ContentType"] == "text/x-t"
    assert rig.cold.metadata("b/typed")["theirs"] == theirs


def test_large_files_go_up_in_parts(rig):
    rig.mount()
    data = pattern("f", 17 * MIB + 1)
    (rig / "f").write_bytes(data)
    rig.wait_closed()  # Or the flush may send a snapshot, and another upload follows it.
    rig.flush()
    assert_same(rig.cold.read("f"), data)
    assert rig.cold.head("f")["ETag"].endswith('-3"') and not rig.cold.uploads()


def test_the_storage_class_is_sent_for_files_alone(rig, proxy):
    rig.cold.settings["storage_class"] = "standard"
    rig.mount()
    proxy.inject(error_reply(400, "InvalidStorageClass"), match="x-amz-storage-class: ?STANDARD")
    write_tree(rig.mnt, {"link": Link("f"), "hollow": DIRECTORY})
    rig.flush()
    (rig / "f").write_bytes(b"f")
    assert "InvalidStorageClass" in wait_for(lambda: rig.peek()["failing"], "the refusal")[0]["error"]
    proxy.heal()
    rig.flush()


def test_long_listings_are_paged_and_deletes_batched(rig, proxy):
    names = [f"{n:04}" for n in range(1003)]
    rig.mount({f"d/{name}": b"" for name in names}, writeback_delay="1h")
    assert sorted(os.listdir(rig / "d")) == names
    run("rm", "-r", rig / "d")
    rig.flush()
    assert not rig.cold.tree()
    if rig.tier("cold")["server"]["features"].get("delete_if_match"):
        assert proxy.counters()["HEAD"] + proxy.counters()["POST"] < 100  # Each goes alone, with no check.
    else:
        assert proxy.counters()["DELETE"] + proxy.counters()["POST"] < 100
