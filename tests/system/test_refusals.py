"""A mount that would be unsafe is refused with its cause, and changes nothing."""

import re
import shutil

import pytest

from rig import NEVER
from support import assert_tree, read_tree, write_synced, write_tree

pytestmark = pytest.mark.once
FILES = {"d/f": b"f", "g": b"g"}


def refused(rig, *arguments, saying, status=(1,)):
    """Mounts with paths relative to the rig's folder."""
    before = read_tree(rig.root)
    result = rig.tierfs("mount", *arguments, expect=None, cwd=rig.root)
    assert result.returncode in status and result.stdout == "", result
    assert re.search(saying, result.stderr, re.IGNORECASE), result.stderr
    assert not rig.is_mounted()
    assert_tree(read_tree(rig.root), before)


@pytest.mark.parametrize("hot, warm, cold, mountpoint", [
    ("hot", "hot", "cold", "mnt"),
    ("hot", "hot/inner", "cold", "mnt"),
    ("warm/inner", "warm", "cold", "mnt"),
    ("cold", "warm", "cold", "mnt"),
    ("cold/inner", "warm", "cold", "mnt"),
    ("alias/inner", "warm", "cold", "mnt"),
    ("hot", "mnt/../cold/inner", "cold", "mnt"),
    ("mnt/inner", "warm", "cold", "mnt"),
    ("hot", "warm", "cold", "cold"),
    ("hot", "warm", "cold", "cold/d"),
    ("hot", "warm", "cold/d", "cold"),
])
def test_nested_or_identical_paths(rig, hot, warm, cold, mountpoint):
    rig.cold.put(FILES)
    (rig.root / "alias").symlink_to("cold")
    refused(rig, "--hot", hot, "--warm", warm, "--cold", cold, mountpoint,
            saying="inside|within|same|nested|overlap|contain")


def test_an_index_inside_the_cold_tier(rig):
    refused(rig, "--hot", "hot", "--cold", "cold", "--index", "cold/index", "mnt", saying="index")


@pytest.mark.parametrize("tier", ["hot", "warm"])
def test_a_directory_with_someone_elses_files(rig, tier):
    write_tree(rig.root, {f"{tier}/thesis.tex": b"precious"})
    refused(rig, "--hot", "hot", "--warm", "warm", "--cold", "cold", "mnt", saying=f"{rig.root}/{tier}")


def test_the_root_of_a_fresh_disk_is_accepted(rig):
    (rig.hot / "lost+found").mkdir(parents=True)
    rig.mount(FILES)
    assert_tree(read_tree(rig.mnt), FILES)


@pytest.mark.parametrize("missing", ["cold", "mnt"])
def test_a_missing_directory(rig, missing):
    (rig.root / missing).rmdir()
    refused(rig, "--hot", "hot", "--cold", "cold", "mnt", saying=missing)


@pytest.mark.parametrize("size", ["12X", "-5G", "0", "150%", "1.2.3G", "99999999999999999T"])
def test_a_bad_size(rig, size):
    refused(rig, "--hot", f"hot:{size}", "--cold", "cold", "mnt", saying=re.escape(size), status=(1, 2))


@pytest.mark.parametrize("text, saying", [
    ("[hot]\ncapacty = 1G\n", "capacty.*capacity"),
    ("[mount]\n\nmemory = lots\n", "3.*lots"),
    ("[wram]\npath = warm\n", "wram"),
])
def test_a_bad_config_file(rig, text, saying):
    (rig.root / "t.ini").write_text(text)
    refused(rig, "--config", "t.ini", "--hot", "hot", "--cold", "cold", "mnt", saying=saying, status=(1, 2))


def test_a_second_daemon_on_the_same_index(rig):
    rig.mount(FILES)
    second = rig.root / "second"
    second.mkdir()
    message = rig.tierfs(*rig.mount_arguments()[:-1], second, expect=1).stderr
    assert re.search("in use|already|another", message) and not second.is_mount()
    rig.promote()
    assert_tree(read_tree(rig.mnt), FILES)


def test_a_tier_that_belongs_to_another_mount(rig):
    write_tree(rig.root, {"other-cold/f": b"other"})
    rig.tierfs("mount", "--hot", "other-hot:64M", "--warm", "other-warm:64M", "--cold", "other-cold", "mnt",
               cwd=rig.root)
    rig.promote(to="warm")
    rig.umount()
    rig.mount(FILES)
    rig.umount()
    theirs = read_tree(rig.root / "other-warm")
    rig.warm = rig.root / "other-warm"
    assert str(rig.warm) in rig.refused_mount()
    assert_tree(read_tree(rig.warm), theirs)


def test_an_index_that_belongs_to_another_cold_tier(rig):
    rig.mount(FILES)
    rig.wait_scanned()
    rig.umount()
    write_tree(rig.root, {"other/unrelated": b"other"})
    rig.cold.address = str(rig.root / "other")
    assert "cold" in rig.refused_mount()
    assert_tree(read_tree(rig.root / "other"), {"unrelated": b"other"})


def test_a_cold_disk_that_is_not_mounted(rig):
    rig.mount(FILES)
    rig.promote()
    rig.umount()
    rig.cold.path.rename(rig.root / "away")
    assert rig.cold.address in rig.refused_mount()
    rig.cold.path.mkdir()
    assert rig.cold.address in rig.refused_mount()
    assert read_tree(rig.cold.path) == {}
    (rig.root / "away").replace(rig.cold.path)
    rig.mount()
    assert rig.tiers() == dict.fromkeys(FILES, "hot")


@pytest.mark.parametrize("separate_index", [False, True], ids=["index-on-hot", "index-elsewhere"])
@pytest.mark.parametrize("wiped", [["hot"], ["warm"], ["hot", "warm"]], ids="+".join)
def test_a_wiped_tier_mounts_again_unattended(rig, wiped, separate_index):
    rig.index = rig.root / "index" if separate_index else None
    rig.mount(FILES)
    (rig / "written").write_bytes(b"written")
    rig.promote("d")
    rig.promote("g", to="warm")
    rig.flush()
    rig.umount()
    rig.wipe(*wiped)
    rig.mount()
    assert_tree(read_tree(rig.mnt), FILES | {"written": b"written"})
    rig.demote()
    assert rig.flash("used_bytes") == 0


@pytest.mark.parametrize("loss", ["wiped", "missing"])
def test_a_lost_tier_with_unflushed_data(rig, loss):
    rig.index = rig.root / "index"
    rig.mount(FILES, writeback_delay=NEVER)
    write_synced(rig / "d/results.csv", b"only here")
    write_synced(rig / "g", b"rewritten")
    rig.umount()
    rig.wipe("hot")
    if loss == "missing":
        shutil.rmtree(rig.hot)
    for _ in range(2):
        message = rig.refused_mount()
        assert "d/results.csv" in message and "--discard-unflushed" in message
    rig.mount(flags=["--discard-unflushed"])
    rig.flush()
    assert_tree(read_tree(rig.mnt), FILES)
    assert_tree(rig.cold.tree(), FILES)


def test_a_lost_index_does_not_cost_unflushed_data(rig):
    rig.index = rig.root / "index"
    rig.mount(FILES, writeback_delay=NEVER)
    write_synced(rig / "results.csv", b"only here")
    rig.umount()
    shutil.rmtree(rig.index)
    if rig.tierfs(*rig.mount_arguments(), expect=None).returncode == 0:
        assert b"only here" in read_tree(rig.mnt).values()
    else:
        assert b"only here" in read_tree(rig.hot).values()
