"""A packed version is one image in the cold tier, which gives the same files in far fewer requests."""

import errno
import os
import random
import re
import shutil
import stat

import pytest

import users
from cold import DirectoryCold
from packs import PART, join_parts, mounted_by_hand, need_erofs, show, stored, survey, write_random_tree
from rig import Rig
from s3_proxy import error_reply
from support import (
    CHUNK, KIB, MIB, as_user, assert_same, assert_tree, dataset, fails_with, opened, pattern,
    read_tree, run, wait_for, write_tree,
)
from test_bundles import export
from test_versions import FILES, ask, freeze, under
from users import ALICE, BOB


def packed(rig, tree=FILES, **settings):
    rig.mount(under("d", tree), **settings)
    return freeze(rig, "d", "v1", "--pack")


def damaged(rig):
    return [row["path"] for row in ask(rig, "verify", rig / "d@v1", expect=1) if "error" in row]


def flip_byte(rig, key, offset):
    data = bytearray(rig.cold.read(key))
    data[offset] ^= 0xFF
    rig.cold.put({key: bytes(data)})


@pytest.mark.once
@pytest.mark.parametrize("seed", range(int(os.environ.get("TIERFS_PACK_SEEDS", 2))))
def test_a_random_tree_is_the_same_in_the_kernel_through_fuse_and_at_its_source(rig, seed):
    write_random_tree(rig.cold.path / "d", seed)
    source = survey(rig.cold.path / "d")
    rig.mount(hot=128 * MIB)
    freeze(rig, "d", "v1", "--pack")
    rig.cold.remove("d")
    with mounted_by_hand(rig, join_parts(rig)) as point:
        views = {"by hand": survey(point), "FUSE": survey(rig / "d@v1")}
    rig.tierfs("dataset", "request", rig / "d@v1")
    assert show(rig)["served_by"] == "kernel"
    views["requested"] = survey(rig / "d@v1")
    for name, view in views.items():
        assert view.keys() == source.keys(), name
        for path, wanted in source.items():
            assert view[path][:-1] == wanted[:-1], (name, path)
            assert_same(view[path][-1], wanted[-1], f"{name}: {path}")


@pytest.mark.once
def test_an_empty_version_can_be_packed(rig):
    (rig.cold.path / "d").mkdir()
    packed(rig, {})
    with mounted_by_hand(rig, join_parts(rig)) as point:
        assert os.listdir(point) == os.listdir(rig / "d@v1") == []


@pytest.mark.also_with_defaults
def test_a_packed_version_needs_no_live_object_and_delete_frees_it(rig, make_nodes):
    other = make_nodes(2)[1]
    made = packed(rig)
    assert made["packed"] and ask(rig, "list", rig.mnt)[0]["packed"]
    assert_tree(read_tree(rig / "d"), FILES)
    assert show(rig)["served_by_reason"] == "it is not requested on this node"
    (rig / "d/big").write_bytes(b"new")
    rig.flush()
    assert not stored(rig, "kept")
    rig.cold.remove("d")

    other.mount()
    assert_tree(read_tree(other / "d@v1"), FILES)
    assert {row["checked_by"] for row in ask(other, "verify", "-v", other / "d@v1")} == {"checksum"}
    other.remount()
    assert_tree(read_tree(other / "d@v1"), FILES)
    for check in ["fsck"], ["scrub", "--cold"]:
        other.tierfs(*check, other.mnt)

    size = show(rig)["pack_bytes"]
    assert ask(other, "delete", other / "d@v1") == [{"freed_files": 1, "freed_bytes": size}]
    assert not stored(rig, "packs") + stored(rig, "catalog")
    wait_for(lambda: not other.flash("used_bytes"), "its copy to go")
    wait_for(lambda: not os.listdir(other.hot / "index/catalog"), "its metadata to go")


def test_packing_frees_what_was_kept_and_readers_elsewhere_move_to_the_pack(rig, make_nodes):
    other = make_nodes(2)[1]
    tree = FILES | {"late": pattern("late", 3 * CHUNK)}
    rig.mount(under("d", tree))
    freeze(rig)
    other.mount(prefetch=False)
    with opened(other / "d@v1/late") as held, opened(other / "d@v1") as root:
        (rig / "d/big").write_bytes(b"new")
        rig.flush()
        assert stored(rig, "kept")
        rig.tierfs("dataset", "pack", rig / "d@v1")
        assert not stored(rig, "kept")
        shutil.rmtree(rig / "d")
        rig.flush()
        assert_same(os.pread(held, 4 * CHUNK, 0), tree["late"])
        assert_tree(read_tree(f"/proc/self/fd/{root}/"), tree)
    versions = [rig.cold.version(part) for part in stored(rig, "packs")]
    other.tierfs("dataset", "pack", other / "d@v1")
    assert [rig.cold.version(part) for part in stored(rig, "packs")] == versions


@pytest.mark.once
def test_a_file_that_is_gone_or_damaged_is_never_packed(rig):
    rig.mount()
    (rig / "d").mkdir()
    (rig / "d/a").write_bytes(b"written here, so it has a checksum")
    freeze(rig, "d", "v1", "--copy")
    rig.cold.remove("d/a")
    kept = rig.cold.path / stored(rig, "kept")[0]
    seen = kept.stat()
    kept.write_bytes(b"W" + kept.read_bytes()[1:])
    os.utime(kept, ns=(seen.st_atime_ns, seen.st_mtime_ns))
    assert "d@v1/a does not match" in rig.tierfs("dataset", "pack", rig / "d@v1", expect=1).stderr
    kept.unlink()
    assert "bytes of a are gone" in rig.tierfs("dataset", "pack", rig / "d@v1", expect=1).stderr
    assert not show(rig)["packed"]


@pytest.mark.once
def test_parts_that_were_made_of_a_damaged_file_are_not_built_on(rig):
    tree = {"a": pattern("a", PART + MIB), "b": pattern("b", PART + 3 * MIB)}
    rig.mount(hot=128 * MIB)
    write_tree(rig / "d", tree)
    freeze(rig, "d", "v1", "--copy")
    rig.cold.remove("d")
    kept = max((rig.cold.path / key for key in stored(rig, "kept")), key=os.path.getsize)

    def begin_with(data):
        seen = kept.stat()
        with opened(kept, os.O_WRONLY) as file:
            os.write(file, data)
        os.utime(kept, ns=(seen.st_atime_ns, seen.st_mtime_ns))

    begin_with(b"damage")
    assert "d@v1/b does not match" in rig.tierfs("dataset", "pack", rig / "d@v1", expect=1).stderr
    assert len(stored(rig, "packs")) == 2
    begin_with(tree["b"][:6])
    rig.tierfs("dataset", "pack", rig / "d@v1")
    assert_tree(read_tree(rig / "d@v1"), tree)
    assert len(stored(rig, "packs")) == 3


@pytest.mark.s3_only
def test_a_user_sees_the_progress_of_packing(rig, proxy):
    users.mount(rig, under("d", dataset("c", 40, KIB)))
    users.give(rig / "d", ALICE)
    users.by(ALICE, rig, "dataset", "create", rig / "d", "v1")
    proxy.inject("delay", "^PUT.*/packs/", delay_s=1)
    packing, shown = rig.on_terminal("dataset", "pack", rig / "d@v1", **as_user(ALICE))
    assert packing.wait() == 0 and re.search(rb"% +[\d.]+ K?i?B of 40.0 KiB", shown), shown


@pytest.mark.s3_only
def test_packing_goes_on_from_where_it_stopped(rig, proxy):
    tree = {f"{number}": pattern(number, 9 * MIB + number) for number in range(8)}
    rig.mount(under("d", tree), memory=64 * MIB)
    freeze(rig)
    proxy.inject(error_reply(403, "AccessDenied"), "^PUT.*/000002-")
    rig.tierfs("dataset", "pack", rig / "d@v1", expect=1)
    assert not show(rig)["packed"] and len(stored(rig, "packs")) == 2
    proxy.heal()
    rig.kill_worker()
    rig.tierfs("dataset", "pack", rig / "d@v1")
    assert rig.tier("cold")["read_bytes"] < 10 * MIB and rig.tier("cold")["written_bytes"] < PART
    assert not rig.flash("used_bytes"), "it needs no scratch copy"
    assert_tree(read_tree(rig / "d@v1"), tree)


@pytest.mark.s3_only
def test_a_first_epoch_takes_few_requests(rig, proxy, make_nodes):
    other = make_nodes(2)[1]
    files = dataset("c", 600, 4 * KIB)
    packed(rig, files)
    other.mount(options=["no_scan"])
    os.stat(other / "d@v1")
    proxy.counters(reset=True)
    other.tierfs("dataset", "request", "--no-wait", other / "d@v1")
    for name in random.Random(0).sample(list(files), len(files)):
        assert_same((other / "d@v1" / name).read_bytes(), files[name])
    counters = proxy.counters()
    assert counters["requests"] < len(files) / 50, counters


def test_damage_in_a_pack_gives_errors_and_never_wrong_bytes(rig):
    tree = {"first": pattern(1, 3 * MIB), "hit": pattern(2, 64 * KIB), "z": bytes(12 * MIB), "zz": b"far"}
    packed(rig, tree)
    part, = stored(rig, "packs")
    flip_byte(rig, part, rig.cold.read(part).index(tree["hit"]) + 32 * KIB)
    with fails_with(errno.EIO):
        (rig / "d@v1/hit").read_bytes()
    assert (rig / "d@v1/zz").read_bytes() == b"far"
    assert "does not match its checksums" in rig.log()
    assert damaged(rig) == ["hit"]
    rig.cold.remove(part)
    assert damaged(rig) == ["", *tree]


def image_of(rig):
    record, = (rig.hot / "index/catalog").glob("*.pack")
    return rig / f".tierfs-image-{record.stem}"


@pytest.mark.once
def test_the_metadata_in_the_cold_tier_never_reaches_the_kernel(rig):
    packed(rig)
    part, = stored(rig, "packs")
    good = rig.cold.read(part)
    flip_byte(rig, part, good.index(b"hollow"))
    assert_same(image_of(rig).read_bytes(), good)
    assert "" in damaged(rig)


@pytest.mark.once
def test_a_pack_gives_nobody_more_access(rig):
    users.mount(rig, under("d", {"open": b"open", "secret": b"secret"}))
    users.give(rig / "mine", ALICE)
    (rig / "d/secret").chmod(0o600)
    freeze(rig)
    assert "only they or root" in users.by(ALICE, rig, "dataset", "pack", rig / "d@v1", expect=1).stderr
    rig.tierfs("dataset", "pack", rig / "d@v1")
    image = image_of(rig)
    for key in stored(rig, "packs") + stored(rig, "catalog"):
        assert stat.S_IMODE((rig.cold.path / key).stat().st_mode) == 0o600
    for _ in range(2):
        assert run("cat", rig / "d@v1/open", **as_user(BOB)).stdout == "open"
        for path in rig / "d@v1/secret", rig / "d@v1+fuse/secret", image:
            assert "Permission denied" in run("cat", path, expect=1, **as_user(BOB)).stderr
        users.by(BOB, rig, "dataset", "request", rig / "d@v1")
    with opened(rig / "d@v1+fuse/open") as file:
        assert os.pread(file, 8192, 0) == b"open" and os.pread(file, 8192, 4096) == b""
    users.by(ALICE, rig, "dataset", "create", "--pack", rig / "mine", "v1")


def test_a_requested_pack_stays_on_flash_and_outlasts_a_restart(rig):
    packed(rig, hot=16 * MIB, warm=None)
    rig.tierfs("dataset", "request", rig / "d@v1")
    assert show(rig)["cold_bytes"] == 0 and rig.where("d@v1/big")["size_bytes"] == len(FILES["big"])
    users.crowd_out(rig)
    users.crowd_out(rig)
    with opened(rig / "d@v1+fuse/big") as held:
        rig.kill_worker()
        assert_same(os.pread(held, 3 * CHUNK, 0), FILES["big"])
    assert_tree(read_tree(rig / "d@v1"), FILES)
    assert set(rig.tiers("d@v1").values()) == {"hot"} and not rig.tier("cold")["read_bytes"]
    rig.tierfs("dataset", "release", rig / "d@v1")
    rig.demote("d@v1")
    assert rig.where("d@v1/big")["tier"] == "cold"


@pytest.mark.once
def test_the_start_of_a_pack_is_held_if_only_that_fits(rig):
    tree = {f"{number:02}": pattern(number, MIB - 5) for number in range(24)}
    packed(rig, tree, hot=8 * MIB, warm=8 * MIB)
    assert "only 14.0 MiB of its pack" in rig.tierfs("dataset", "request", rig / "d@v1").stderr
    assert rig.tier("hot")["used_bytes"] <= 7 * MIB, "an eighth stays free for writers"
    for _ in range(3):
        assert_tree(read_tree(rig / "d@v1+fuse"), tree)
    users.crowd_out(rig)
    tiers = list(rig.tiers("d@v1").values())
    assert "cold" not in tiers[:13] and tiers[15:].count("cold") >= 7
    assert 13 * MIB < show(rig)["hot_bytes"] + show(rig)["warm_bytes"] <= 16 * MIB


PLANNING = """
paths = [os.path.abspath(name) for name in {}]
assert tierfs.where(paths[0]).size_bytes == 100 << 10
with tierfs.Plan(paths[0]) as plan:
    assert plan
    for path in paths:
        plan.add(path)
"""


@pytest.mark.s3_only
@pytest.mark.parametrize("requested", [False, True], ids=["fuse", "kernel"])
def test_a_plan_fetches_packed_files_ahead(rig, requested):
    files = dataset("c", 120, 100 * KIB)
    users.mount(rig, under("d", files), hot=4 * MIB, prefetch=True)
    freeze(rig, "d", "v1", "--pack")
    if requested:
        need_erofs()
        rig.tierfs("dataset", "request", rig / "d@v1")
        assert show(rig)["served_by"] == "kernel"
        for command in ["status"], ["top", "--once", "--interval", "100ms"], ["where", "-r"], ["explain"]:
            users.by(ALICE, rig, *command, rig / "d@v1/c")
    order = random.Random(0).sample([name for name in files if "/c0/" not in name], 60)
    for way, names in enumerate([order[:20], order[20:40], order[40:]]):
        before = rig.peek()["plans"]
        if way == 2:
            users.python(ALICE, rig, PLANNING.format([f"d@v1/{name}" for name in names]))
        else:
            rig.tierfs("plan", rig / "d@v1/c" if way else rig.mnt, input="\n".join(names), cwd=rig / "d@v1")
        wait_for(lambda: rig.peek()["plans"]["staged_ranges"] > before["staged_ranges"], "the plan")
        for name in names:
            assert_same((rig / "d@v1" / name).read_bytes(), files[name])
        wait_for(lambda: rig.peek()["plans"]["range_reads"] >= before["range_reads"] + len(names),
                 "the last read to be counted")
        wait_for(lambda: not rig.peek()["plans"]["active"], "the plan to end")


@pytest.mark.once
def test_top_and_doctor_name_the_command_for_small_files_that_do_not_change(rig):
    files = dataset("d", 8, KIB)
    users.mount(rig, files, sections={"rule uncached": {"match": "d/**", "never": "hot, warm"}})
    assert "pack_advice" not in rig.peek()
    for name in list(files) * 200:
        (rig / name).read_bytes()
    assert rig.peek()["pack_advice"].items() >= {"cause": "requests", "dataset": "/d"}.items()
    for command in ["top", "--once", "--interval", "100ms"], ["doctor"]:
        for uid in 0, ALICE:
            said = users.by(uid, rig, *command, rig.mnt, expect=None).stdout
            assert "tierfs dataset create --pack" in said and bool(re.search(r" /d\b", said)) == (uid == 0)
    (rig / "d/new").touch()
    assert "pack_advice" not in rig.peek()


@pytest.mark.once
def test_a_bundle_is_imported_as_a_pack_and_later_ones_build_on_it(rig):
    rig.mount(under("d", FILES))
    freeze(rig)
    first, _ = export(rig, "d@v1")
    (rig / "d/b").write_bytes(b"added")
    freeze(rig, "d", "v2", "--pack")
    rig.tierfs("dataset", "request", rig / "d@v2")
    second, _ = export(rig, "d@v2", "--since", "v1")
    site = Rig(DirectoryCold, rig.passthrough, timeout=600)
    rig.undo.callback(site.close)
    site.mount()
    site.tierfs("dataset", "import", "--pack", first, site.mnt)
    site.tierfs("dataset", "import", second, site.mnt)
    assert not stored(site, "kept") and len(stored(site, "packs")) == 2
    assert_tree(read_tree(site / "d@v1"), FILES)
    site.tierfs("dataset", "delete", site / "d@v1")
    assert_tree(read_tree(site / "d@v2"), FILES | {"b": b"added"})
    assert_same(join_parts(site, "d@v2").read_bytes(), join_parts(rig, "d@v2").read_bytes())
