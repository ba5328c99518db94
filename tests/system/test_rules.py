"""Rules and limits decide where files go."""

import os
import time

import pytest

import s3_servers
from support import KIB, MIB, dataset, pattern, wait_for

FILE_BYTES = 16 * KIB


def read_all(rig, files):
    for name, data in files.items():
        assert (rig / name).read_bytes() == data, name
    rig.wait_closed()


def count(rig, tree, tier):
    return list(rig.tiers(tree).values()).count(tier)


@pytest.mark.once
def test_never_keeps_reads_writes_and_renamed_files_off_a_tier(rig):
    files = {name: pattern(name, FILE_BYTES) for name in ("a.log", "d/b.tar", "plain", "old")}
    files["big"] = pattern("big", 3 * MIB)
    rig.mount(files, sections={
        "rule logs": {"match": "*.log", "never": "hot"},
        "rule archives": {"match": "d/*.{tar,zip}", "never": "hot, warm"},
        "rule large": {"min_size": "2M", "never": "hot"},
    })
    read_all(rig, files)
    (rig / "new.log").write_bytes(b"x")
    assert rig.where("new.log")["tier"] == "warm"
    (rig / "old").rename(rig / "old.log")
    for name in "a.log", "old.log", "big":
        rig.wait_tier(name, "warm")
    assert (rig.where("plain")["tier"], rig.where("d/b.tar")["local_bytes"]) == ("hot", 0)

    assert "a.log: a rule keeps it off that tier" in rig.promote("a.log", expect=1).stderr
    assert "5 files are left alone" in rig.promote().stderr


@pytest.mark.once
def test_priority_outranks_heat(rig):
    busy, vital = dataset("busy", 64, FILE_BYTES), dataset("vital", 32, FILE_BYTES)
    rig.mount(busy | vital, hot=MIB, warm=None, prefetch="off", sections={
        "rule v": {"match": "vital/", "priority": "5"},
    })
    for _ in range(3):
        read_all(rig, busy)
    assert count(rig, "busy", "hot") == 64

    def vital_is_in():
        read_all(rig, {name: vital[name] for name, tier in rig.tiers("vital").items() if tier == "cold"})
        return count(rig, "vital", "hot") == 32

    wait_for(vital_is_in, "the files of high priority to get in")
    for _ in range(6):
        read_all(rig, busy)
    assert count(rig, "vital", "hot") == 32


@pytest.mark.once
def test_a_quota_holds_on_admission_and_after_writes_and_changes(rig):
    files = dataset("team", 48, FILE_BYTES)
    rig.mount(files | dataset("other", 32, FILE_BYTES), sections={
        "rule team": {"match": "team", "hot_quota": "256K"},
    })
    read_all(rig, files)
    rig.promote("other")
    wait_for(lambda: count(rig, "team", "cold") == 0, "the rest to reach warm")
    assert 12 <= count(rig, "team", "hot") <= 16
    message = rig.promote("team", expect=1).stderr
    assert "rule team need 768 KiB" in message and "hot_quota of 256 KiB" in message

    for number in range(20):
        (rig / f"team/new{number}").write_bytes(bytes(FILE_BYTES))
    wait_for(lambda: count(rig, "team", "hot") == 16, "the quota to be restored")
    rig.tierfs("policy", "set", rig.mnt, "rule.team.hot_quota=64K")
    wait_for(lambda: count(rig, "team", "hot") == 4, "the lower quota to hold")
    assert count(rig, "other", "hot") == 32


@pytest.mark.once
def test_demote_after_spares_files_that_are_read_or_pinned(rig):
    rig.mount(sections={
        "rule checkpoints": {"match": "runs/**/*.pt", "demote_after": "1500ms"},
    })
    (rig / "runs/1").mkdir(parents=True)
    began = time.monotonic()
    for name in "used.pt", "pinned.pt", "notes", "idle.pt":
        (rig / "runs/1" / name).write_bytes(name.encode())
    rig.tierfs("pin", rig / "runs/1/pinned.pt")
    moments = [began]

    def read_and_look():
        moments.append(time.monotonic())
        return (rig / "runs/1/used.pt").read_bytes() and rig.where("runs/1/idle.pt")["tier"] == "cold"

    wait_for(read_and_look, "the idle checkpoint to go")
    assert time.monotonic() - began >= 1.5
    tiers, misses = rig.tiers("runs"), rig.tier("cold")["opens"]
    moments.append(time.monotonic())
    assert tiers["runs/1/pinned.pt"] == tiers["runs/1/notes"] == "hot"
    # Each read lies between two moments. If this test was held up for that long, the file was idle too.
    left_idle = any(later - earlier >= 1.5 for earlier, later in zip(moments, moments[2:]))
    assert (tiers["runs/1/used.pt"], misses) == ("hot", 0) or left_idle
    assert (rig / "runs/1/idle.pt").read_bytes() == b"idle.pt"


@pytest.mark.once
def test_a_rule_pins_by_age_and_reports_what_does_not_fit(rig):
    files = dataset("d", 8, FILE_BYTES) | {"d/old": b"old", "big/f": pattern(1, 2 * MIB)}
    rig.mount(files, hot=MIB)
    os.utime(rig / "d/old", (0, 0))
    rig.tierfs("policy", "set", rig.mnt, "rule.new.match=d/", "rule.new.max_age=7d", "rule.new.pin=hot")
    wait_for(lambda: count(rig, "d", "hot") == 8, "the rule's files to be fetched")
    assert rig.where("d/old")["tier"] == "cold"
    assert "a rule pins it" in rig.demote("d/c0", expect=1).stderr

    rig.tierfs("policy", "set", rig.mnt, "rule.big.match=/big", "rule.big.pin=hot")
    shortfall = "2.0 MiB of what is pinned to hot does not fit"
    wait_for(lambda: shortfall in rig.tierfs("policy", "show", rig.mnt).stderr, "the shortfall to be shown")


@pytest.mark.once
def test_scratch_stays_on_flash_and_holds_nothing_up(rig):
    rig.mount({"gone": b"1", "moved": b"2", "tmp/known": b"3"}, sections={
        "rule s": {"match": "/tmp", "writeback_delay": "never"},
    })
    for name in "tmp/a", "tmp/b", "tmp/known":
        (rig / name).write_bytes(name.encode())
    (rig / "gone").unlink()
    (rig / "moved").rename(rig / "tmp/moved")
    (rig / "tmp/b").rename(rig / "kept")
    assert "1 scratch file stays on flash only" in rig.flush().stderr
    flushed = {"tmp": "directory", "kept": b"tmp/b", "tmp/known": b"tmp/known", "tmp/moved": b"2"}
    assert rig.cold.tree() == flushed
    assert "a is scratch" in rig.flush("tmp/a", expect=1).stderr
    assert "it is scratch" in rig.demote("tmp/a", expect=1).stderr

    rig.remount()
    assert (rig / "tmp/a").read_bytes() == b"tmp/a"
    rig.tierfs("policy", "set", rig.mnt, "rule.s.writeback_delay=0")
    rig.wait_status(queued_changes=0)
    assert rig.cold.tree() == flushed | {"tmp/a": b"tmp/a"}


@pytest.mark.once
def test_a_rule_shortens_or_lengthens_the_writeback_delay(rig):
    rig.mount(writeback_delay="1h", sections={
        "rule now": {"match": "*.now", "writeback_delay": "0"},
        "rule late": {"match": "*.late", "writeback_delay": "1d"},
    })
    for name in "a.late", "b", "c.now":
        (rig / name).write_bytes(b"x")
    rig.wait_status(queued_changes=2)
    assert set(rig.cold.tree()) == {"c.now"}
    rig.tierfs("policy", "set", rig.mnt, "mount.writeback_delay=0")
    rig.wait_status(queued_changes=1)
    assert set(rig.cold.tree()) == {"b", "c.now"}
    rig.flush()
    assert "a.late" in rig.cold.tree()


@pytest.mark.once
def test_with_no_delay_a_file_goes_as_soon_as_it_is_closed(rig):
    rig.mount(writeback_delay="0")
    for number in range(40):
        with open(rig / str(number), "wb", buffering=0) as file:
            file.write(b"x")
            rig.peek()
        rig.wait_status(queued_changes=0)


@pytest.mark.s3_only
def test_a_rule_gives_the_storage_class(rig):
    if s3_servers.server_kind() == "ceph":
        pytest.skip("this Ceph has only the standard storage class")
    rig.mount(sections={
        "rule cheap": {"match": "*.old", "storage_class": "reduced_redundancy"},
    })
    for name in "a.old", "b":
        (rig / name).write_bytes(b"x")
    rig.flush()
    assert rig.cold.head("a.old")["StorageClass"] == "REDUCED_REDUNDANCY"
    assert rig.cold.head("b").get("StorageClass", "STANDARD") == "STANDARD"


@pytest.mark.once
@pytest.mark.no_prefetch
def test_readers_stop_at_the_low_watermark_and_the_high_one_empties_to_it(rig):
    files = dataset("d", 64, FILE_BYTES)
    rig.mount(files, hot=MIB, sections={
        "limits": {"low_watermark": "50%", "high_watermark": "75%"},
    })
    read_all(rig, files)
    wait_for(lambda: rig.flash("files") == 64, "the files to be stored")
    assert rig.tier("hot")["used_bytes"] == MIB // 2
    assert "less 256 KiB above the high watermark" in rig.promote(expect=1).stderr

    (rig / "w").write_bytes(bytes(300 * KIB))
    rig.flush()
    wait_for(lambda: rig.tier("hot")["used_bytes"] <= MIB // 2, "hot to be emptied")


@pytest.mark.once
def test_migration_bandwidth_slows_moves_and_no_read(rig):
    files = dataset("d", 16, 128 * KIB) | {"big": pattern(1, 48 * MIB)}
    rig.mount(files, prefetch="off", sections={
        "limits": {"migration_bandwidth": "2MB/s"},
    })
    for move in lambda: rig.promote("d"), lambda: rig.demote("d", to="warm"):
        began = time.monotonic()
        move()
        assert time.monotonic() - began >= 0.7  # One second's worth, less the burst.
    rig.tierfs("policy", "set", rig.mnt, "limits.migration_bandwidth=1M")
    child = rig.spawn("cmp", rig / "big", rig.cold.address + "/big")
    assert child.wait(timeout=40) == 0


@pytest.mark.once
def test_the_egress_budget_stops_prefetch_but_no_read_and_outlasts_a_remount(rig):
    files = dataset("d", 400, 4 * KIB, classes=1)
    rig.mount(files, sections={
        "limits": {"daily_egress": "8K"},
    })
    rig.wait_scanned()
    day = time.time() // 86400
    read_all(rig, dict(list(files.items())[:100]))
    rig.remount()
    assert rig.status()["egress_today_bytes"] == 400 * KIB or time.time() // 86400 != day
    assert count(rig, "d", "cold") == 300
