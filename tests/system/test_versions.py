"""A version gives the same bytes for ever, whatever is done to the live tree, on this node or another."""

import errno
import json
import mmap
import os
import shutil

import pytest

from support import (
    CHUNK, DIRECTORY, KIB, MIB, Link, assert_same, assert_tree, dataset, fails_with, opened, pattern,
    read_tree, run, wait_for, write_tree,
)

FILES = {"a": b"a", "empty": b"", "big": pattern("big", 2 * CHUNK + 5), "sub/b": b"b", "sub.x/c": b"c",
         "sub/deep/tab\tand %41\n": b"odd", "hollow": DIRECTORY}


def under(name, tree):
    return {f"{name}/{path}": value for path, value in tree.items()}


def ask(rig, *words, **options):
    return [json.loads(line)
            for line in rig.tierfs("dataset", *words, "--json", **options).stdout.splitlines()]


def freeze(rig, tree="d", name="v1", *flags):
    return ask(rig, "create", rig / tree, name, *flags)[0]


def test_a_version_outlives_whatever_another_node_does_to_the_tree(make_nodes):
    rig, other = make_nodes(2)
    rig.mount(under("sets/d", FILES))
    os.symlink("sub/b", rig / "sets/d/link")
    (rig / "sets/d/new").write_bytes(b"unflushed")
    frozen = FILES | {"link": Link("sub/b"), "new": b"unflushed"}
    other.mount()
    assert not (other / "sets/d@v1").exists()

    made = freeze(rig, "sets/d", "v1", "-m", "first\n100%")
    assert (made["files"], made["message"]) == (7, "first\\x0a100%")
    assert rig.tier("cold")["read_bytes"] == 0, "freezing reads no data"
    assert os.listdir(rig / "sets") == ["d"]
    with opened(rig / "sets/d@v1/big") as held:
        assert os.pread(held, 10, 0) == FILES["big"][:10]
        other.refresh()
        (other / "sets/d/big").write_bytes(b"other")
        os.utime(other / "sets/d/a", (1, 1))
        (other / "sets/d/sub").rename(other / "sets/moved")
        (other / "sets/d/new").unlink()
        other.flush()
        assert_same(os.pread(held, 3 * CHUNK, 0), FILES["big"])
    for node in rig, other:
        assert_tree(read_tree(node / "sets/d@v1"), frozen)

    shutil.rmtree(other / "sets/d")
    other.flush()
    other.umount()
    other.wipe("hot", "warm")
    other.mount(options=["no_scan"])
    assert_tree(read_tree(other / "sets/d@v1"), frozen)
    assert all(row["checked_by"] for row in ask(other, "verify", other / "sets/d@v1"))


@pytest.mark.directory_only
def test_a_writer_never_reaches_what_a_version_has_open_or_mapped(rig):
    names = "open", "mapped", "late", "cut"
    old = {name: pattern(name, 64 * KIB) for name in names}
    rig.mount(under("d", old))
    rig.promote()
    freeze(rig)
    assert_tree(read_tree(rig / "d@v1"), old)
    assert (rig.flash("files"), rig.tier("cold")["opens"]) == (4, 0), "the version shares the live copies"
    rig.wait_closed()

    with opened(rig / "d@v1/mapped") as fd:
        mapping = mmap.mmap(fd, 0, prot=mmap.PROT_READ)
    with mapping, opened(rig / "d/late") as live, opened(rig / "d@v1/late") as late, \
            opened(rig / "d@v1/open") as early, opened(rig / "d@v1/cut") as cut:
        rig.kill_worker()
        with opened(rig / "d/open") as reader:
            for name in names[:3]:
                with opened(rig / "d" / name, os.O_WRONLY) as writer:
                    os.write(writer, b"new")
            (rig / "d/cut").write_bytes(b"new")
            assert os.pread(live, 3, 0) == os.pread(reader, 3, 0) == b"new"
        for name, fd in ("late", late), ("open", early), ("cut", cut):
            assert_same(os.pread(fd, MIB, 0), old[name], name)
        assert_same(mapping[:], old["mapped"])
    rig.flush()
    rig.remount()
    assert_tree(read_tree(rig / "d@v1"), old)
    assert [(rig / "d" / name).read_bytes()[:3] for name in names] == [b"new"] * 4


@pytest.mark.once
def test_refusals_and_names(rig):
    rig.mount(under("d", FILES) | {"icon@2x.png": b"icon"})
    with opened(rig / "d/a", os.O_WRONLY):
        assert "d/a is open for writing" in rig.tierfs("dataset", "create", rig / "d", "v1", expect=1).stderr
    for words, status, said in [([rig / "d", "v/1"], 2, "cannot name"), ([rig.mnt, "v1"], 1, "root"),
                                ([rig / "d/a", "v1"], 1, "not a directory"), ([rig / "d"], 2, "needs")]:
        assert said in rig.tierfs("dataset", "create", *words, expect=status).stderr
    assert ask(rig, "list", rig.mnt) == []
    freeze(rig)
    assert "exists already" in rig.tierfs("dataset", "create", rig / "d", "v1", expect=1).stderr
    assert "no version" in rig.tierfs("dataset", "show", rig / "d@v2", expect=1).stderr
    assert "dataset request" in rig.tierfs("pin", rig / "d@v1", expect=1).stderr

    frozen = rig / "d@v1"
    for change in [lambda: (frozen / "a").write_bytes(b""), (frozen / "a").unlink, (frozen / "x").mkdir,
                   (frozen / "hollow").rmdir, lambda: (frozen / "a").chmod(0), (frozen / "x").touch,
                   lambda: (frozen / "a").rename(rig / "x"), lambda: (rig / "d/a").rename(frozen / "x"),
                   lambda: os.setxattr(frozen / "a", "user.x", b"")]:
        with fails_with(errno.EROFS):
            change()
    with fails_with(errno.EXDEV):
        os.link(frozen / "a", rig / "x")
    run("cp", "-a", frozen, rig / "copy")
    assert_tree(read_tree(rig / "copy"), FILES)
    (rig / "new@2x.png").write_bytes((rig / "icon@2x.png").read_bytes())

    rig.cold.put({"d@v1": b"real"})
    rig.refresh()
    assert frozen.read_bytes() == b"real"


def test_a_change_from_outside_is_an_error_unless_the_version_was_copied(rig):
    rig.mount(under("d", FILES) | under("e", FILES))
    rig.promote("d/a")
    rig.demote()
    freeze(rig)
    freeze(rig, "e", "v1", "--copy")
    ways = {row["path"]: row["checked_by"] for row in ask(rig, "verify", rig / "d@v1")}
    assert (ways["a"], ways["big"], len(ways)) == ("checksum", "etag", 6)

    rig.cold.put({"d/a": b"A", "e/a": b"A"})
    rig.cold.remove("e/big")
    with fails_with(errno.EIO):
        (rig / "d@v1/a").read_bytes()
    assert "bytes for d/a are gone" in rig.log()
    assert rig.tierfs("dataset", "verify", rig / "d@v1", expect=1).stdout.startswith("FAILED    a: changed")
    assert_tree(read_tree(rig / "e@v1"), FILES)


@pytest.mark.once
def test_diff_and_delete(rig):
    def kept():
        return sorted(path.read_bytes() for path in (rig.cold.path / ".tierfs/kept").iterdir())

    rig.mount(under("d", FILES))
    freeze(rig)
    write_tree(rig / "d", {"a": b"second", "added": b"added"})
    (rig / "d/sub.x/c").unlink()
    (rig / "d/sub").chmod(0o700)
    rig.wait_closed()
    freeze(rig, "d", "v2")
    assert [(row["change"], row["path"]) for row in ask(rig, "diff", rig / "d@v1", "v2")] == [
        ("changed", "a"), ("added", "added"), ("mode", "sub"), ("removed", "sub.x/c")]
    assert [row["version"] for row in ask(rig, "list", rig.mnt)] == ["v1", "v2"]

    (rig / "d/sub/b").unlink()
    rig.flush()
    assert kept() == [b"a", b"b", b"c"]
    second = read_tree(rig / "d@v2")
    assert_tree(read_tree(rig / "d@v1"), FILES)
    assert ask(rig, "delete", rig / "d@v1") == [{"freed_files": 2, "freed_bytes": 2}]
    assert kept() == [b"b"] and not (rig / "d@v1").exists()
    assert_tree(read_tree(rig / "d@v2"), second)
    ask(rig, "delete", rig / "d@v2")
    assert kept() == []
    live = sum(isinstance(value, bytes) for value in read_tree(rig.mnt).values())
    rig.wait_status(files=live)
    rig.tierfs("fsck", rig.mnt)


@pytest.mark.once
def test_requests_stage_hold_count_and_expire(rig):
    def show():
        return ask(rig, "show", version)[0]

    def crowd():
        rig.promote("crowd", expect=None)
        rig.demote("crowd", to="warm", expect=None)

    version, size = rig / "d@v1", 64 * KIB
    rig.mount(dataset("d", 20, size) | dataset("crowd", 12, size), hot=MIB, warm=MIB)
    freeze(rig)
    assert (show()["cold_bytes"], show()["last_used_s"]) == (20 * size, None)
    first = rig.tierfs("dataset", "request", version).stdout.strip()
    rig.tierfs("dataset", "request", "--id", "job-7", "--no-wait", version)
    staged = show()
    assert staged["hot_bytes"] + staged["warm_bytes"] == 20 * size
    # A copy counts twice for a moment as it is stored, which can send the next one on to warm.
    assert 8 * size <= staged["hot_bytes"] <= 14 * size
    assert "is requested" in rig.tierfs("dataset", "delete", version, expect=1).stderr

    rig.remount()
    assert [request["id"] for request in show()["requests"]] == [first, "job-7"]
    rig.tierfs("dataset", "release", version)
    crowd()
    assert show()["cold_bytes"] == 0
    rig.tierfs("dataset", "release", "--id", "job-7", version)
    crowd()
    assert show()["cold_bytes"] > 0

    script = f"cat {version}/c0/* >/dev/null; {rig.binary} dataset show --json {version}; exit 7"
    inside = rig.tierfs("dataset", "run", version, "--", "sh", "-c", script, expect=7)
    assert (json.loads(inside.stdout)["cold_bytes"], len(json.loads(inside.stdout)["requests"])) == (0, 1)
    assert show()["requests"] == [] and show()["last_used_s"]

    rig.demote("d@v1")
    assert set(rig.tiers("d@v1").values()) == {"cold"}
    rig.remount(hot=MIB // 2, warm=MIB // 2)
    request = "dataset", "request", "--id", "brief", "--no-wait", version
    assert "only 14 of its 20 files" in rig.tierfs(*request).stderr
    wait_for(lambda: show()["cold_bytes"] <= 6 * size, "staging, which would end with the request")
    rig.tierfs(*request, "--for", "1s")
    wait_for(lambda: show()["requests"] == [], "the request to expire")
    assert show()["cold_bytes"] == 6 * size


@pytest.mark.once
def test_a_plan_may_name_a_version(rig):
    files = dataset("d", 8, KIB)
    rig.mount(files)
    freeze(rig)
    rig.tierfs("plan", rig.mnt, input="".join(f"{rig.mnt}/d@v1{name[1:]}\n" for name in files))
    wait_for(lambda: rig.tier("cold")["read_bytes"] == 8 * KIB, "the plan to fetch the files")
