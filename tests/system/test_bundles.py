"""A bundle carries a version to a site with no network, and anything wrong with one changes nothing."""

import hashlib
import io
import json
import os
import random
import subprocess
import sys
import tarfile

import pytest

from cold import DirectoryCold
from permissions import may_open
from rig import Rig, paused
from s3_proxy import error_reply
from support import CHUNK, REPOSITORY, Link, assert_tree, opened, read_tree, run, wait_for, write_tree
from test_versions import FILES, ask, freeze, under
from users import BOB

ODD = FILES | {"back\\slash": b"\\", os.fsdecode(b"latin-\xe9" + b"n" * 200): b"long", "link": Link("../a")}


@pytest.fixture
def other(rig):
    """Another site, with a cold tier of its own."""
    site = Rig(DirectoryCold, rig.passthrough, timeout=600)
    yield site
    site.close()


def export(rig, version, *flags):
    path = rig.root / f"{len(list(rig.root.glob('*.zst')))}.tar.zst"
    return path, rig.tierfs("dataset", "export", *flags, rig / version, path).stdout.strip()


def members_of(bundle):
    with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(["zstd", "-dc", bundle]))) as tar:
        return [(member, tar.extractfile(member).read() if member.isfile() else b"") for member in tar]


def pack(members):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w", format=tarfile.GNU_FORMAT) as tar:
        for member, data in members:
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return packed.getvalue()


@pytest.mark.once
def test_whole_and_changed_bundles_and_bad_ones(rig, other):
    rig.mount(under("sets/d", ODD))
    freeze(rig, "sets/d")
    write_tree(rig / "sets/d", {"a": b"second", "added": b"added"})
    (rig / "sets/d/sub/b").unlink()
    freeze(rig, "sets/d", "v2")
    whole, fingerprint = export(rig, "sets/d@v1")
    changes, _ = export(rig, "sets/d@v2", "--since", "v1")

    for bundle, expected in (whole, ODD), (changes, {"a": b"second", "added": b"added"}):
        (folder := bundle.with_suffix("")).mkdir()
        run("tar", "-xf", bundle, cwd=folder)
        run("sha256sum", "--quiet", "--strict", "-c", "SHA256SUMS", cwd=folder)
        files = {name: value for name,
                 value in read_tree(folder / "data").items() if isinstance(value, bytes)}
        assert files == {name: value for name, value in expected.items() if isinstance(value, bytes)}
    assert hashlib.sha256((whole.with_suffix("") / "SHA256SUMS").read_bytes()).hexdigest() == fingerprint

    other.mount()

    def refused(data, *flags):
        (rig.root / "bad").write_bytes(data)
        message = other.tierfs("dataset", "import", *flags, rig.root / "bad", other.mnt, expect=1).stderr
        assert not [path
                    for path in other.cold.path.rglob("*") if path.is_file()] and not os.listdir(other.mnt)
        return message

    def edited(name, edit):
        members = members_of(whole)
        [at] = [n for n, (member, _) in enumerate(members) if member.name == name]
        return pack(members[:at] + edit(*members[at]) + members[at + 1:])

    def replacing(old, new):
        return lambda member, data: [(member, data.replace(old, new))]

    good = whole.read_bytes()
    assert "cut short" in refused(good[:len(good) // 2])
    assert "data/sub/b does not match" in refused(edited("data/sub/b", replacing(b"b", b"x")))
    assert "data/sub/b should be" in refused(edited("data/sub/b", lambda *_: []))
    assert "SHA256SUMS is missing" in refused(edited("SHA256SUMS", lambda *_: []))
    assert "MANIFEST does not match" in refused(edited("MANIFEST", replacing(b"100644", b"104755")))
    assert "'../a' would leave" in refused(edited("MANIFEST", replacing(b"\ta\n", b"\t../a\n")))
    assert "'/etc' would leave" in refused(edited("data/a", lambda *_: [(tarfile.TarInfo("/etc"), b"")]))
    assert "would leave the mount" in refused(edited("bundle.json", replacing(b"sets/d", b"../d")))
    assert "upgrade tierfs" in refused(edited("bundle.json", replacing(b'"format": 1', b'"format": 9')))
    assert "sets/d@v1, which is not here" in refused(changes.read_bytes())
    assert fingerprint in refused(good, "--expect", "0" * 64)
    chance = random.Random(1)
    for _ in range(5):
        at = chance.randrange(8, len(good) - 400)
        refused(good[:at])
        refused(good[:at] + bytes([good[at] ^ 0x10]) + good[at + 1:])

    other.tierfs("dataset", "import", "--expect", fingerprint.upper(), whole, other.mnt)
    assert "here already" in other.tierfs("dataset", "import", whole, other.mnt).stderr
    other.tierfs("dataset", "import", changes, other.mnt)
    ask(other, "delete", other / "sets/d@v1")
    assert_tree(read_tree(other / "sets/d@v2"), read_tree(rig / "sets/d"))
    assert (other / "sets/d@v2/big").stat().st_mtime_ns == (rig / "sets/d/big").stat().st_mtime_ns
    assert {row["checked_by"] for row in ask(other, "verify", other / "sets/d@v2")} == {"checksum"}


@pytest.mark.once
def test_an_interrupted_import_shows_nothing_and_resumes(rig, other):
    files = {f"f{n}": b"%d" % n for n in range(600)}
    rig.mount(under("d", files))
    freeze(rig)
    bundle, _ = export(rig, "d@v1")
    # Each file passes a crash point, so a test build cannot finish the import, however late the kill comes.
    other.environment["TIERFS_CRASH_AT"] = str(len(files) // 2)
    other.mount()
    del other.environment["TIERFS_CRASH_AT"]
    kept = other.cold.path / ".tierfs/kept"
    worker = other.peek()["pid"]
    with other.spawn(other.binary, "dataset", "import", bundle, other.mnt) as importer:
        wait_for(lambda: kept.exists() and len(os.listdir(kept)) > 10, "some files to be stored")
        with paused(worker):  # At once, as finding the processes takes a while.
            other.kill()
        importer.kill()
    stored = {path: path.stat().st_ino for path in kept.glob("[0-9a-f]*")}
    assert len(stored) < len(files)
    other.mount()
    assert not (other / "d@v1").exists() and [row["complete"]
                                              for row in ask(other, "list", other.mnt)] == [False]
    other.tierfs("dataset", "import", bundle, other.mnt)
    assert {path: path.stat().st_ino for path in stored} == stored
    assert_tree(read_tree(other / "d@v1"), files)


@pytest.mark.s3_only
def test_an_import_whose_header_could_not_be_read_is_listed_later(rig, other, proxy):
    other.mount({"d/f": b"f"})
    freeze(other)
    bundle, _ = export(other, "d@v1")
    rig.mount({"d/f": b"f"})
    rig.tierfs("dataset", "import", bundle, rig.mnt)
    rig.umount()
    rig.wipe("hot", "warm")
    proxy.inject(error_reply(403, "AccessDenied"), r"^GET [^?]*/catalog/")
    rig.mount()
    rig.refresh()
    assert os.listdir(rig.mnt) == ["d"]
    proxy.heal()
    wait_for(lambda: "d@v1" in os.listdir(rig.mnt), "the version to be listed", timeout=20)


@pytest.mark.s3_only
@pytest.mark.timeout(300)
def test_from_a_bucket_to_training_behind_an_air_gap(rig, other):
    examples = REPOSITORY / "tools/example"
    run(sys.executable, examples / "fashion_mnist.py", rig.root / "data/train", "--samples", 200)
    rig.mount(read_tree(rig.root / "data"))
    freeze(rig, "train")
    bundle, fingerprint = export(rig, "train@v1")

    mount = other.mount_arguments(flags=["--local-only"])
    script = f"""
        {other.binary} "$@"
        {other.binary} dataset import --expect {fingerprint} {bundle} {other.mnt} >&2
        {other.binary} dataset run {other.mnt}/train@v1 -- \
            {sys.executable} {examples}/train.py {other.mnt}/train@v1 --checkpoints {other.mnt}/run --epochs 1
        {other.binary} dataset verify {other.mnt}/train@v1"""
    result = run("unshare", "--net", "sh", "-ec", script, "sh", *mount, env=other.environment)
    assert json.loads(result.stdout)["samples"] == 200
    assert "200 checked by checksum, 0 only by ETag, 0 failed" in result.stderr


@pytest.mark.once
def test_a_version_from_a_private_directory_arrives_in_one(rig, other):
    rig.mount({"home/alice/sets/d/f": b"secret"})
    (rig / "home/alice").chmod(0o700)
    freeze(rig, "home/alice/sets/d")
    bundle, _ = export(rig, "home/alice/sets/d@v1")
    other.mount()
    assert "private" in other.tierfs("dataset", "import", bundle, other.mnt).stderr
    assert not may_open(BOB, other / "home/alice/sets/d@v1/f")
    assert not may_open(BOB, other / "home/alice")
    (other / "home/alice").chmod(0o755)
    assert may_open(BOB, other / "home/alice/sets/d@v1/f")


@pytest.mark.once
def test_a_handle_reads_on_when_its_deleted_version_comes_back_packed(rig):
    rig.mount(under("d", FILES))
    freeze(rig)
    bundle, _ = export(rig, "d@v1")
    rig.wait_closed()
    rig.demote()
    with opened(rig / "d@v1/big") as fd:
        rig.tierfs("dataset", "delete", rig / "d@v1")
        rig.tierfs("dataset", "import", "--pack", bundle, rig.mnt)
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.pread(fd, 100, 2 * CHUNK - 100) == FILES["big"][2 * CHUNK - 100:2 * CHUNK]
