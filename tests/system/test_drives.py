"""Tiers of several drives: how they fill, and how drives are added, reordered and drained."""

import json
import os
import re
import shutil

import pytest

from disks import Disk
from rig import NEVER
from sampler import sampling
from support import KIB, MIB, assert_tree, dataset, opened, pattern, read_tree, records, run, write_synced
from test_absent_disks import keep_state_in_memory

pytestmark = [pytest.mark.once, pytest.mark.no_prefetch]

FILES = dataset("d", 30, 100 * KIB)


def counts(rig, tier="hot"):
    return [drive["files"] for drive in rig.tier(tier)["drives"]]


def assert_all_on_flash(rig, tree=FILES):
    before = rig.tier("cold")["read_bytes"]
    assert_tree(read_tree(rig.mnt), tree)
    assert rig.tier("cold")["read_bytes"] == before
    rig.wait_closed()
    assert rig.tierfs("fsck", "--json", rig.mnt).stdout == rig.tierfs("scrub", "--json", rig.mnt).stdout == ""


def drain(rig, path, *flags, **options):
    return rig.tierfs("drain", *flags, path, rig.mnt, **options).stderr


@pytest.mark.also_with_defaults
def test_capacities_add_and_reads_and_writes_spread(rig):
    rig.spread()
    rig.mount(FILES, hot=1200 * KIB, warm=None)
    assert rig.tier("hot")["capacity_bytes"] == 3600 * KIB
    assert_tree(read_tree(rig.mnt), FILES)
    rig.wait_closed()
    rig.promote()
    assert_all_on_flash(rig)
    assert all(8 <= count <= 12 for count in counts(rig)) and len(rig.copies("hot")) == 30

    rig.tierfs("policy", "set", rig.mnt, "hot.capacity=8M,8M,16M")
    assert "2 sizes for 3" in rig.tierfs("policy", "set", rig.mnt, "hot.capacity=8M,8M", expect=1).stderr
    before = counts(rig)
    for n in range(16):
        (rig / f"new{n}").write_bytes(b"new")
    for now, was, share in zip(counts(rig), before, (4, 4, 8)):
        assert abs(now - was - share) <= 2

    rig.drives["hot"].append(rig.root / "fourth")
    rig.umount()
    assert "hot.capacity" in rig.tierfs(*rig.mount_arguments(hot=MIB, warm=None)).stderr
    assert rig.tier("hot")["capacity_bytes"] == 4 * MIB


def test_a_full_tier_evicts_on_every_drive(rig):
    rig.spread()
    later = dataset("later", 27, 100 * KIB)
    rig.mount(FILES | later, hot=1100 * KIB, warm=None)
    rig.promote("d")
    rig.promote("later")
    assert set(rig.tiers("later").values()) == {"hot"}
    assert all(drive["used_bytes"] <= 1100 * KIB for drive in rig.tier("hot")["drives"])


def test_drives_are_added_reordered_renamed_and_left_out_without_losing_the_rest(rig):
    rig.mount(FILES, writeback_delay=NEVER)
    rig.promote("d/c0")
    rig.spread()
    rig.remount()
    rig.promote()
    write_synced(rig / "new", b"new")
    tree, before = FILES | {"new": b"new"}, counts(rig)
    assert all(before)

    rig.drives["hot"].reverse()
    rig.remount()
    rig.kill_worker()
    assert counts(rig) == before[::-1] and not (rig.drives["hot"][0] / "index").exists()
    assert_all_on_flash(rig, tree)

    rig.umount()
    one, other = rig.drives["hot"][:2]
    one.rename(rig.root / "spare"), other.rename(one), (rig.root / "spare").rename(other)
    rig.mount()
    assert_all_on_flash(rig, tree)

    rig.flush()
    left_out = rig.drive(one)["files"]
    rig.drives["hot"].remove(one)
    rig.remount()
    assert list(rig.tiers().values()).count("cold") == left_out
    assert_tree(read_tree(rig.mnt), tree)


def test_wiping_reordered_drives_does_not_hide_unflushed_files(rig):
    keep_state_in_memory(rig)
    rig.spread()
    rig.mount(writeback_delay=NEVER)
    rig.drives["hot"].reverse()
    rig.remount()
    write_synced(rig / "ckpt", b"new")
    rig.kill()
    rig.wipe("hot", "warm")
    assert "ckpt" in rig.refused_mount()


@pytest.mark.parametrize("passthrough", [True, False], ids=["default", "served"])
def test_a_drained_drive_can_be_left_out_with_all_that_it_held(rig, passthrough):
    rig.passthrough = passthrough
    rig.spread()
    text = {f"text/{n}": records(n, 100 * KIB) for n in range(9)}
    rig.mount(FILES | text, writeback_delay=NEVER, sections={
        "warm": {"compress": "auto"}, "rule scratch": {"match": "tmp*", "writeback_delay": "never"},
        "rule quota": {"match": "d/**", "hot_quota": f"{30 * 100}K"}})
    rig.promote()
    rig.tierfs("pin", rig / "d/c0")
    rig.demote("text", to="warm")
    rig.tierfs("pin", "--to", "warm", rig / "text")
    written = {f"{kind}{n}": pattern(n, 50 * KIB) for kind in ("tmp", "new") for n in range(6)}
    for name, data in written.items():
        (rig / name).write_bytes(data)
    mtimes = {name: (rig / name).stat().st_mtime_ns for name in written}
    rig.wait_closed()

    assert all(counts(rig) + counts(rig, "warm"))
    assert "drained" in drain(rig, rig.warm)
    advice = re.search("run: (mv .*)", drain(rig, rig.hot))[1]
    assert counts(rig)[0] == counts(rig, "warm")[0] == 0 and not list(rig.hot.glob("copies/*/*"))
    assert rig.tier("hot")["capacity_bytes"] == 128 * MIB
    rig.remount()
    (rig / "later").write_bytes(b"later")
    assert counts(rig)[0] == 0 and f"drained  {rig.hot} " in rig.tierfs("status", rig.mnt).stdout

    rig.umount()
    gone = rig.drives["hot"].pop(0), rig.drives["warm"].pop(0)
    assert "--index" in rig.refused_mount()
    run("sh", "-c", advice)
    for path in gone:
        shutil.rmtree(path)
    rig.mount()
    assert set(rig.tiers("d").values()) == {"hot"}
    assert_all_on_flash(rig, FILES | text | written | {"later": b"later"})
    assert {name: (rig / name).stat().st_mtime_ns for name in written} == mtimes
    rig.flush()
    assert rig.cold.read("new3") == written["new3"]


def test_a_drain_says_what_stays_and_can_be_undone(rig):
    rig.spread(2)
    rig.mount(FILES, hot=1700 * KIB, warm=None)
    first, second = rig.drives["hot"]
    assert "not one of this mount's drives" in drain(rig, rig.root, expect=1)
    rig.tierfs("pin", rig.mnt)
    assert "pinned or requested" in drain(rig, second, expect=1)
    assert "last drive" in drain(rig, first, expect=1)
    assert set(rig.tiers().values()) == {"hot"}
    rig.tierfs("unpin", rig.mnt)
    drain(rig, second)
    assert counts(rig) == [17, 0]
    drain(rig, second, "--undo")
    with opened(rig / next(name for name, tier in rig.tiers().items() if tier == "hot")):
        assert "1 file is still on" in drain(rig, first, expect=1)
    assert counts(rig) == [1, 16]
    rig.drives["hot"] = [first]
    rig.remount()
    (rig / "new").write_bytes(b"new")
    assert counts(rig) == [2]


def test_a_file_that_is_being_written_is_drained_under_its_writer(rig):
    rig.spread(2)
    rig.mount(warm=None, options=["no_passthrough"])
    with opened(rig / "log", os.O_WRONLY | os.O_CREAT) as fd:
        os.write(fd, b"before ")
        drain(rig, rig.drives["hot"][counts(rig).index(1)])
        os.write(fd, b"after")
    rig.flush()
    assert rig.cold.read("log") == (rig / "log").read_bytes() == b"before after"


def test_a_save_that_outgrows_its_drive_goes_on_in_another(rig):
    rig.drives["hot"] = [Disk(rig, f"disk{size}", size * MIB).path / "hot" for size in (32, 128)]
    rig.index = rig.root / "index"
    rig.mount(hot="90%")
    rig.tierfs("drain", rig.drives["hot"][1], rig.mnt)
    data = pattern("save", 40 * MIB)
    with open(rig / "save", "wb") as save:
        drain(rig, rig.drives["hot"][1], "--undo")
        save.write(data)
    assert counts(rig) == [0, 1] and (rig / "save").read_bytes() == data


def test_two_directories_on_one_disk_share_its_space(rig):
    disk = Disk(rig, "disk", 128 * MIB)
    rig.index = rig.root / "index"
    rig.drives["hot"] = [disk.path / "a", disk.path / "b"]
    assert "share its space" in rig.tierfs("doctor", *rig.mount_arguments()[1:]).stdout
    rig.mount({"big": bytes(110 * MIB)}, hot="90%", warm=None)
    assert rig.tier("hot")["capacity_bytes"] == pytest.approx(0.9 * shutil.disk_usage(disk.path).total, abs=2)
    rig.promote(expect=1)


def test_the_config_and_fstab_list_drives(rig):
    paths = [rig.root / name for name in "abc"]
    config = rig.root / "t.ini"
    text = f"[hot]\npath = {paths[0]}, {paths[1]}\npath = c\ncapacity = 30M\n[cold]\npath = {rig.cold.path}\n"
    config.write_text(text)
    rig.tierfs("mount", "--config", config, rig.mnt)
    shown = [(drive["path"], drive["capacity_bytes"]) for drive in rig.tier("hot")["drives"]]
    assert shown == [(str(path), 10 * MIB) for path in paths]
    config.write_text(text.replace(f", {paths[1]}", ""))
    assert "hot.path" in rig.tierfs("policy", "reload", rig.mnt).stderr
    rig.umount()

    helper = rig.root / "mount.tierfs"
    helper.symlink_to(rig.binary)
    options = ",".join(f"hot={path}:{n + 1}M" for n, path in enumerate(paths))
    for _ in range(2):  # As `mount -a` does.
        run(helper, rig.cold.path, rig.mnt, "-o", options, env=rig.environment)
    assert [drive["capacity_bytes"] for drive in rig.tier("hot")["drives"]] == [MIB, 2 * MIB, 3 * MIB]


def test_a_drive_that_is_given_twice_or_is_a_copy_is_refused(rig):
    rig.drives["hot"] = [rig.hot, rig.hot]
    assert "twice" in rig.refused_mount()
    rig.drives["hot"] = [rig.hot, rig.hot / "inner"]
    assert "nested" in rig.refused_mount()
    rig.spread(2)
    rig.mount()
    rig.umount()
    rig.drives["hot"].append(shutil.copytree(rig.drives["hot"][1], rig.root / "copy"))
    assert "copies of one drive" in rig.refused_mount()


@pytest.mark.parametrize("words, flag", [
    ("mount --hot h --cold a --cold=b mnt", "--cold"),
    ("mount --hot h --cold c --index a --index a mnt", "--index"),
    ("recover --hot h --cold c --force --force", "--force"), ("promote --to hot --to warm mnt", "--to"),
    ("where -r --recursive mnt", "--recursive"), ("where -rr mnt", "--recursive"),
    ("trace -o a --output b mnt", "--output"), ("dataset list --json mnt --json", "--json"),
])
def test_any_other_flag_that_is_given_twice_is_refused(rig, words, flag):
    assert f"{flag} is given more than once" in rig.tierfs(*words.split(), cwd=rig.root, expect=2).stderr


def test_what_only_looks_like_a_second_flag_is_not_refused(rig):
    rig.mount({"--json": b"a"})
    assert json.loads(rig.tierfs("where", "--json", "--", "--json", cwd=rig.mnt).stdout)["size_bytes"] == 1


def test_the_index_is_rebuilt_from_the_drives_that_are_left(rig):
    rig.spread()
    rig.mount(FILES, writeback_delay=NEVER, warm=None)
    rig.promote()
    name = next(iter(FILES))
    os.setxattr(rig / name, "user.kept", b"yes")
    drain(rig, rig.hot)
    rig.tierfs("backup", rig.mnt)
    written = {f"new{n}": b"new" for n in range(6)}
    for path, data in written.items():
        write_synced(rig / path, data)
    rig.umount()
    shutil.rmtree(rig.drives["hot"].pop(0))
    shutil.rmtree(rig.cold.path / ".tierfs/nodes")
    assert "tierfs recover" in rig.refused_mount()
    rig.tierfs("recover", *rig.mount_arguments(warm=None)[1:])
    rig.mount()
    for path in FILES:
        rig.wait_tier(path, "hot")
    assert_tree(read_tree(rig.mnt), FILES | written)
    assert os.getxattr(rig / name, "user.kept") == b"yes"


def test_a_large_file_spreads_over_drives_and_is_drained_while_it_is_read(rig):
    rig.spread()
    data = pattern("big", 24 * MIB)
    rig.mount({"big": data}, hot=16 * MIB, warm=None)
    rig.promote()
    assert counts(rig) == [1, 1, 1]
    with sampling(rig, "big", data) as sampler:
        drain(rig, rig.drives["hot"][counts(rig).index(1)])
        assert sampler.scan(0, 24).fetched == 0
    assert rig.where("big")["tier"] == "hot" and len(rig.copies("hot")) == 2


@pytest.mark.parametrize("writes", [False, True])
def test_an_open_file_brings_nothing_more_to_a_drained_drive(rig, writes):
    rig.spread()
    data = pattern("big", 12 * MIB)
    rig.mount({"big": data}, hot=16 * MIB, warm=None, writeback_delay=NEVER)
    with sampling(rig, "big", data) as sampler:
        sampler.load([1])
        number = counts(rig).index(1)
        drain(rig, rig.drives["hot"][number])
        sampler.load([4, 7, 10])
        if writes:
            with opened(rig / "big", os.O_WRONLY) as fd:
                os.pwrite(fd, b"x", 0)
        assert counts(rig)[number] == 0
