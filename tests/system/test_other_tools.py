"""Buckets and directories that other tools wrote, or will read."""

import errno
import os
import shutil
import stat
import subprocess

import pytest

from cold import S3Cold
from rig import NEVER, mounts_under
from s3_http import error_reply, whole_reply
from support import (
    DIRECTORY, MIB, Link, assert_same, assert_tree, fails_with, pattern, read_tree, run, wait_for, write_tree,
)

WHEN_NS = 1_500_000_000_123_456_789
HEADERS = {"ContentType": "text/x-theirs", "CacheControl": "max-age=7", "ContentLanguage": "mi",
           "ContentDisposition": "attachment", "ContentEncoding": "identity"}
TAGS = {"team": "a b+c=d/e", "empty": ""}


def put(rig, name, body=b"", **settings):
    rig.cold.client.put_object(Bucket=rig.cold.bucket, Key=rig.cold.PREFIX + name, Body=body, **settings)


def tags_of(rig, name):
    reply = rig.cold.client.get_object_tagging(Bucket=rig.cold.bucket, Key=rig.cold.PREFIX + name)
    return {tag["Key"]: tag["Value"] for tag in reply["TagSet"]}


def shown(path):
    seen = path.lstat()
    return stat.filemode(seen.st_mode), seen.st_uid, seen.st_gid, seen.st_mtime_ns


def visible_keys(rig):
    return {key for key in rig.cold.keys() if key and not key.startswith(".tierfs")}


def append(path, data=b"more"):
    with open(path, "ab") as file:
        file.write(data)


# Directories

MARKERS = {
    "hadoop": ("_$folder$", {}),
    "hadoop-inside": ("/_$folder$", {}),
    "goofys": ("/", {}),
    "s3fs": ("/", {"ContentType": "application/x-directory", "Metadata": {"mode": "16877"}}),
    "early-s3fs": ("", {"ContentType": "application/x-directory", "Metadata": {"mode": "493"}}),
}


@pytest.mark.s3_only
@pytest.mark.parametrize("tool", MARKERS)
@pytest.mark.parametrize("options", [[], ["no_scan"]], ids=["listed", "looked-up"])
def test_their_directories_can_be_listed_renamed_and_removed(rig, tool, options):
    ending, settings = MARKERS[tool]
    # MinIO hides what lies below an object's name.
    files = {"t/day=1/part": b"rows", "t/day=1.crc": b"crc"} if ending else {"t/file": b"f"}
    rig.cold.put(files | {f"t/day=3-{n}": b"between" for n in range(9)})
    for name in "day=1", "day=2", "day=3":
        put(rig, f"t/{name}{ending}", **settings)
    rig.mount(options=options)
    if not options:
        rig.wait_scanned()
    assert all((rig / f"t/day={n}").is_dir() for n in (1, 2, 3))
    assert not (rig / "t/day=2_$folder$").exists()
    tree = {name[2:]: value for name, value in files.items()} | {f"day=3-{n}": b"between" for n in range(9)}
    tree |= {f"day={n}": DIRECTORY for n in (1, 2, 3)}
    assert_tree(read_tree(rig / "t"), tree)

    (rig / "t/day=3").rmdir()
    del tree["day=3"]
    rig.flush()
    assert not visible_keys(rig) & {f"t/day=3{ending}", "t/day=3/"}
    (rig / "t").rename(rig / "u")
    rig.flush()
    rig.refresh()
    assert_tree(read_tree(rig.mnt), {f"u/{name}": value for name, value in tree.items()})
    assert_tree(rig.cold.tree(), read_tree(rig.mnt))


@pytest.mark.s3_only
def test_the_keys_of_one_name_may_be_on_different_pages(rig, proxy):
    fillers = {f"d/a={n:04}": b"f" for n in range(1000)}
    rig.mount(fillers | {"d/a/b": b"b", "d/a_$folder$": b"", "d/full_$folder$": b"data", "d/z.txt": b""})
    assert sorted(os.listdir(rig / "d")) == sorted(["a", "full_$folder$", "z.txt", *(n[2:] for n in fillers)])
    with fails_with(errno.EINVAL, errno.EILSEQ):
        (rig / "d/new_$folder$").touch()


@pytest.mark.s3_only
def test_an_empty_object_beside_its_directory(rig, proxy):
    """MinIO cannot list both, so the listing is the proxy's."""
    put(rig, "d/marker", ContentType="application/x-directory")
    put(rig, "d/plain")
    prefix = f"{rig.cold.PREFIX}d/"
    items = "".join(f"<Contents><Key>{prefix}{name}</Key><Size>0</Size><ETag>e</ETag></Contents>"
                    f"<CommonPrefixes><Prefix>{prefix}{name}/</Prefix></CommonPrefixes>"
                    for name in ("marker", "plain"))
    body = f"<ListBucketResult><IsTruncated>false</IsTruncated>{items}</ListBucketResult>"
    proxy.inject(whole_reply(200, body), match="max-keys=1000&.*%2Fd%2F ")
    rig.mount()
    alias, *directories = sorted(os.listdir(rig / "d"))
    assert directories == ["marker", "plain"] and alias.endswith("-plain")


@pytest.mark.s3_only
def test_removing_a_directory_spares_data_under_its_own_key(rig, proxy):
    """MinIO cannot hold that either."""
    rig.mount({"d": DIRECTORY})
    rig.wait_scanned()
    body = (f"<ListBucketResult><IsTruncated>false</IsTruncated><Contents><Key>{rig.cold.PREFIX}d/</Key>"
            "<Size>5</Size><ETag>e</ETag></Contents></ListBucketResult>")
    proxy.inject(whole_reply(200, body), match="prefix=[^ ]*%2Fd ")
    (rig / "d").rmdir()
    rig.flush()
    assert proxy.counters()["faults"] and "d/" in rig.cold.keys()


@pytest.mark.s3_only
def test_empty_files_cost_no_request_each(rig, proxy):
    rig.mount({f"d/{n}{suffix}": b"" for n in range(100) for suffix in ("", ".txt")})
    rig.wait_scanned()
    assert len(os.listdir(rig / "d")) == 200
    assert proxy.counters()["HEAD"] + proxy.counters()["GET"] < 30


# The real tools

@pytest.fixture
def rclone(rig):
    if not shutil.which("rclone"):
        pytest.skip("needs rclone")
    settings = {"TYPE": "s3", "PROVIDER": "Other", "ENV_AUTH": "true",
                "ENDPOINT": rig.cold.client.meta.endpoint_url}
    environment = rig.environment | {f"RCLONE_CONFIG_COLD_{name}": value for name, value in settings.items()}
    bucket = f"cold:{rig.cold.bucket}/{rig.cold.PREFIX}"
    return lambda *words: run("rclone", *(str(word).replace("BUCKET/", bucket) for word in words),
                              env=environment)


@pytest.fixture
def s3fs(rig):
    """Mounts the rig's bucket, and gives the folder."""
    if not shutil.which("s3fs"):
        pytest.skip("needs s3fs")
    point, keys = rig.root / "s3fs", rig.root / "keys"
    point.mkdir()
    keys.touch(0o600)
    keys.write_text("{AWS_ACCESS_KEY_ID}:{AWS_SECRET_ACCESS_KEY}\n".format(**rig.environment))
    put(rig, "")
    rig.spawn("s3fs", "-f", f"{rig.cold.bucket}:/{rig.cold.PREFIX.rstrip('/')}", point, "-o",
              f"url={rig.cold.client.meta.endpoint_url},use_path_request_style,passwd_file={keys},"
              "max_stat_cache_size=0", stdout=subprocess.DEVNULL)
    wait_for(lambda: str(point) in mounts_under(rig.root), "s3fs to mount")
    return point


def make_sample(root):
    write_tree(root, {"d/secret": b"secret", "d/script": b"#!/bin/sh\n", "d/link": Link("secret")})
    for name, mode in ("d/secret", 0o600), ("d/script", 0o755), ("d", 0o750):
        os.chown(root / name, 1001, 1002)
        (root / name).chmod(mode)
        os.utime(root / name, ns=(WHEN_NS, WHEN_NS))


def assert_sample(root, link=True):
    assert (root / "d/secret").read_bytes() == b"secret"
    assert shown(root / "d/secret") == ("-rw-------", 1001, 1002, WHEN_NS)
    assert shown(root / "d/script") == ("-rwxr-xr-x", 1001, 1002, WHEN_NS)
    if link:
        assert (root / "d/link").read_bytes() == b"secret" and os.readlink(root / "d/link") == "secret"
        assert sorted(os.listdir(root / "d")) == ["link", "script", "secret"]


@pytest.mark.s3_only
@pytest.mark.parametrize("first", ["read", "rename"])
def test_what_s3fs_wrote(rig, s3fs, first):
    make_sample(s3fs)
    rig.mount()
    rig.wait_scanned()
    if first == "read":
        assert_sample(rig.mnt)
    (rig / "new").mkdir()
    (rig / "d").rename(rig / "new/d")
    rig.flush()
    for root in rig / "new", s3fs / "new":
        assert_sample(root)
        assert shown(root / "d")[:3] == ("drwxr-x---", 1001, 1002)


@pytest.mark.s3_only
def test_s3fs_reads_and_changes_what_was_written_here(rig, s3fs):
    rig.mount()
    make_sample(rig.mnt)
    rig.flush()
    assert_sample(s3fs)
    assert shown(s3fs / "d") == ("drwxr-x---", 1001, 1002, WHEN_NS)
    (s3fs / "d/script").chmod(0o700)
    os.chown(s3fs / "d/script", 7, 8)
    append(rig / "d/script")  # Unaware of that.
    rig.flush()
    assert shown(s3fs / "d/script")[:3] == ("-rwx------", 7, 8)
    wait_for(lambda: shown(rig / "d/script")[:3] == ("-rwx------", 7, 8), "the mount to follow")


@pytest.mark.s3_only
@pytest.mark.parametrize("options", [[], ["no_scan"]], ids=["listed", "looked-up"])
def test_what_rclone_wrote(rig, rclone, options):
    source = rig.root / "source"
    make_sample(source)
    write_tree(source, {name: Link("d/secret") for name in ("gone", "moved", "replaced")})
    rclone("copy", "--metadata", "--links", source, "BUCKET/")
    rig.mount(options=options)
    if not options:
        rig.wait_scanned()
    assert os.readlink(rig / "gone") == "d/secret" and not (rig / "moved.rclonelink").exists()
    assert_sample(rig.mnt)

    rig.remount()
    (rig / "gone").unlink()
    (rig / "moved").rename(rig / "there")
    (rig / "new").write_bytes(b"file")
    (rig / "new").rename(rig / "replaced")
    (rig / "mine.rclonelink").write_bytes(b"a file")
    rig.flush()
    rig.refresh()
    top = {"there": Link("d/secret"), "replaced": b"file", "mine.rclonelink": b"a file"}
    for tree in rig.cold.tree(), read_tree(rig.mnt):
        assert_tree({name: value for name, value in tree.items() if name[0] != "d"}, top)
    assert rig.status()["conflicts"] == 0


@pytest.mark.s3_only
def test_rclone_reads_what_was_written_or_changed_here(rig, rclone):
    write_tree(rig.root / "source", {"large": pattern("large", 6 * MIB)})
    rclone("copy", "--s3-upload-cutoff=5M", rig.root / "source", "BUCKET/")
    assert "md5chksum" in rig.cold.metadata("large")
    rig.mount()
    make_sample(rig.mnt)
    append(rig / "large")
    rig.flush()
    rclone("copy", "--metadata", "--exclude=/.tierfs/**", "BUCKET/", rig.root / "back")
    assert_sample(rig.root / "back", link=False)
    assert_same((rig.root / "back/large").read_bytes(), pattern("large", 6 * MIB) + b"more")
    assert shown(rig.root / "back/large")[3] == shown(rig / "large")[3]


# What other clients attached

def replace(path):
    path.with_name("temporary").write_bytes(b"new")
    path.with_name("temporary").rename(path)


def rename(path):
    return path.rename(path.with_name(f"moved-{path.name}"))


def rename_and_append(path):
    append(moved := rename(path))
    return moved


def rotate(path):
    moved = rename(path)
    path.write_bytes(b"another file")
    return moved


CHANGES = [append, lambda path: path.write_bytes(b"new") and None, lambda path: path.chmod(0o600), os.utime,
           lambda path: os.truncate(path, 3), rename, rename_and_append, rotate]


def put_decorated(rig, name, size, storage_class="REDUCED_REDUNDANCY"):
    put(rig, name, pattern(name, size), **HEADERS, Metadata={"theirs": "kept"},
        StorageClass=storage_class, Tagging="team=a%20b%2Bc%3Dd%2Fe&empty=")


def assert_decorated(rig, name):
    head = rig.cold.head(name)
    assert {header: head.get(header) for header in HEADERS} == HEADERS, name
    assert (rig.cold.metadata(name).get("theirs"), head.get("StorageClass")) == ("kept", "REDUCED_REDUNDANCY")
    assert "tierfs" in rig.cold.metadata(name)


def change_each(rig, changes, size, **settings):
    """Gives the names of the objects afterwards."""
    for number in range(len(changes)):
        put_decorated(rig, f"{number}.json", size)
    rig.mount(writeback_delay=NEVER, hot=256 * MIB, **settings)
    paths = [change(rig / f"{n}.json") or rig / f"{n}.json" for n, change in enumerate(changes)]
    rig.flush()
    for path in paths:
        assert_same(rig.cold.body(path.name), path.read_bytes())
    return [path.name for path in paths]


@pytest.mark.s3_only
@pytest.mark.parametrize("size, consistency", [(100, "local"), (100, "shared"), (9 * MIB, "shared")])
def test_no_change_drops_headers_metadata_or_tags(rig, cold_s3_server, size, consistency):
    if cold_s3_server.kind != "minio":
        pytest.skip("needs MinIO's second storage class")
    shared = consistency == "shared"
    changes = CHANGES if shared else [*CHANGES, replace]
    rule = {"rule all": {"match": "**", "consistency": "shared"}} if shared else {}
    for name in change_each(rig, changes, size, sections=rule):
        assert_decorated(rig, name)
        assert tags_of(rig, name) == TAGS, name


@pytest.mark.s3_only
@pytest.mark.parametrize("denied, change", [(r"\?tagging", append), ("x-amz-tagging:", append),
                                            (r"(?s)^(?=.*x-amz-copy-source:).*\.json", rename)],
                         ids=["reading", "writing", "copying"])
def test_a_change_that_may_not_keep_the_tags_is_refused(rig, proxy, denied, change):
    put_decorated(rig, "f.json", 100, "STANDARD")
    proxy.inject(error_reply(403, "AccessDenied"), match=denied)
    rig.mount()
    path = change(rig / "f.json") or rig / "f.json"
    result = rig.flush(expect=None)
    assert result.returncode and "s3:PutObjectTagging" in result.stdout + result.stderr
    assert tags_of(rig, "f.json") == TAGS
    proxy.heal()
    rig.flush(expect=None)
    path = path if change is append else rig / "f.json"  # A refused rename is undone.
    assert tags_of(rig, path.name) == TAGS and rig.cold.body(path.name) == path.read_bytes()


@pytest.mark.s3_only
def test_a_role_that_cannot_see_tags_is_warned_once(rig, proxy):
    proxy.set(profile="aws-no-tags")
    rig.mount({"a": b"a", "b": b"b"})
    for name, warnings in ("new", 0), ("a", 1), ("b", 1):
        (rig / name).write_bytes(b"new")
        rig.flush()
        assert rig.cold.body(name) == b"new" and rig.log().count("may not read tags") == warnings


@pytest.mark.s3_only
def test_metadata_that_leaves_no_room_is_kept(rig):
    for name in "appended", "private":
        put(rig, name, b"data", Metadata={"theirs": "x" * 2000})
    rig.mount()
    append(rig / "appended")
    rig.flush()
    assert rig.cold.body("appended") == b"datamore" and rig.cold.metadata("appended")["theirs"] == "x" * 2000
    (rig / "private").chmod(0o600)
    result = rig.flush(expect=None, timeout="5s")
    assert result.returncode and "S3 takes 2048" in result.stdout + result.stderr


@pytest.mark.s3_only
def test_new_objects_get_a_content_type(rig):
    rig.mount()
    types = {"a.json": "application/json", "B.JPG": "image/jpeg", "d/": "application/x-directory",
             "d/e.tar.gz": "application/gzip", "late.png": "image/png"}
    write_tree(rig.mnt, dict.fromkeys(["a.json", "B.JPG", "d/e.tar.gz", "late.partial", ".html"], b"data"))
    rig.flush()
    (rig / "late.partial").rename(rig / "late.png")
    rig.flush()
    assert {name: rig.cold.head(name)["ContentType"] for name in types} == types
    assert rig.cold.head(".html")["ContentType"].endswith("/octet-stream")


@pytest.mark.directory_only
def test_no_change_drops_a_cold_files_acl_or_xattrs(rig):
    def attached(path):
        return {name: os.getxattr(path, name) for name in os.listxattr(path) if "tierfs" not in name}

    changes = [*CHANGES[:2], *CHANGES[3:], append, append]
    for number in range(len(changes)):
        rig.cold.put({str(number): pattern(number, 9 * MIB if number == len(changes) - 1 else 100)})
        os.setxattr(rig.cold.path / str(number), "user.origin", b"lab")
    many = ",".join(f"u:{2000 + n}:r" for n in range(60))  # More than a mount can show.
    run("setfacl", "-m", f"{many},g::-", rig.cold.path / str(len(changes) - 2))
    rig.mount(writeback_delay=NEVER)
    paths = [change(rig / str(n)) or rig / str(n) for n, change in enumerate(changes)]
    # The mount does not know of these yet.
    run("setfacl", "-m", "u:1001:rw,g::-", *(rig.cold.path / str(n) for n in range(len(changes))))
    before = [attached(rig.cold.path / str(n)) for n in range(len(changes))]
    rig.flush(str(changes.index(rotate)))  # So that its old bytes are held aside on their way.
    rig.flush()
    assert [attached(rig.cold.path / path.name) for path in paths] == before
    assert [rig.cold.read(path.name) for path in paths] == [path.read_bytes() for path in paths]
    wait_for(lambda: "user:1001:rw-" in run("getfacl", "-n", paths[0]).stdout, "the mount to follow")
    assert paths[-2].stat().st_mode & 0o077 == 0


# Other nodes

@pytest.mark.only_with_defaults
@pytest.mark.parametrize("size", [1000, 11 * MIB], ids=["small", "multipart"])
def test_a_chmod_or_touch_makes_no_node_fetch_again(rig, make_nodes, size):
    first, second, third = make_nodes(3)
    sections = {"shared": {"path": rig.root / "shared", "capacity": "64M", "timeout": "30s"}}
    (rig.root / "shared").mkdir()
    data = pattern("f", size)
    first.mount(sections=sections)
    (first / "f").write_bytes(data)
    first.wait_closed()  # Or the flush may send a snapshot, and the file again later.
    first.flush()
    second.mount(sections=sections)
    second.promote("f")
    wait_for(lambda: second.peek()["shared"]["written_bytes"] == size, "the shared tier to have it")
    fetched = second.tier("cold")["received_bytes"]

    for change in lambda path: path.chmod(0o640), lambda path: os.utime(path, ns=(WHEN_NS, WHEN_NS)):
        change(first / "f")
        first.flush()
        second.refresh()
        wait_for(lambda: shown(second / "f") == shown(first / "f"), "the second node to follow")
        assert second.where("f")["tier"] == "hot"
        assert_same((second / "f").read_bytes(), data)
        assert second.tier("cold")["received_bytes"] == fetched
    third.mount(sections=sections)
    assert_same((third / "f").read_bytes(), data)
    # The shared tier knows a cold directory's file by its ctime too.
    assert third.tier("cold")["read_bytes"] == (0 if isinstance(rig.cold, S3Cold) else size)


@pytest.mark.s3_only
def test_a_server_that_copies_for_a_chmod_is_given_the_same_parts(rig, proxy, cold_s3_server):
    """Unlike MinIO, AWS gives a copy that was made in one request the ETag of a plain upload."""
    if cold_s3_server.kind == "ceph":
        pytest.skip("this Ceph does not tell the size of a part")
    proxy.set(profile="unnamed")
    parts = {"Bucket": rig.cold.bucket, "Key": rig.cold.PREFIX + "f"}
    parts["UploadId"] = rig.cold.client.create_multipart_upload(**parts)["UploadId"]
    tags = [{"PartNumber": n, "ETag": rig.cold.client.upload_part(**parts, PartNumber=n, Body=body)["ETag"]}
            for n, body in enumerate([pattern(1, 5 * MIB + 1), pattern(2, 5 * MIB + 1), b"end"], 1)]
    etag = rig.cold.client.complete_multipart_upload(**parts, MultipartUpload={"Parts": tags})["ETag"]
    rig.mount()
    proxy.inject("delay", match="partNumber=.*uploadId=", delay_s=0)
    (rig / "f").chmod(0o600)
    rig.flush()
    assert rig.cold.metadata("f")["mode"] == "0100600" and rig.cold.head("f")["ETag"] == etag
    assert proxy.counters()["faults"] == 3 and proxy.counters()["bytes_up"] < 10_000
