"""`tierfs policy` changes a running mount, and `tierfs explain` says what the policy means for a path."""

import json
import os
import signal

import pytest

from support import KIB, MIB, NOBODY, as_user, dataset, wait_for

pytestmark = pytest.mark.once
RULE = {"rule logs": {"match": "*.log", "priority": 1}}


def policy(rig, word, *arguments, **options):
    return rig.tierfs("policy", word, rig.mnt, *arguments, **options)


def shown(rig):
    """{name: (value, origin)}"""
    rows = json.loads(policy(rig, "show", "--json").stdout)["settings"]
    return {row["name"]: (row["value"], row["origin"]) for row in rows}


def edit(rig, old, new):
    """Returns the origin of the line that it changed."""
    path = rig.root / "tierfs.ini"
    text = path.read_text()
    path.write_text(text.replace(old, new))
    return f"{path}:{text[:text.index(old)].count(chr(10)) + 1}"


def test_changes_are_shown_kept_and_reset(rig):
    rig.mount(sections=RULE)
    before = shown(rig)
    assert before["rule.logs.priority"] == ("1", edit(rig, "priority", "priority"))
    assert before["hot.capacity"][1] == "command line"
    assert before["limits.daily_egress"] == ("unlimited", "default")

    policy(rig, "set", "hot.capacity=1M", "Rule.LOGS.priority = 10")
    policy(rig, "set", "rule.new.match=a b/\udcff", "rule.new.never=hot")
    policy(rig, "set", "HOT.capacity=2 MB")
    changed = before | {
        "hot.capacity": ("2 MB", "policy set"), "rule.logs.priority": ("10", "policy set"),
        "rule.new.match": ("a b/\\xff", "policy set"), "rule.new.never": ("hot", "policy set"),
    }
    for restart in rig.kill_worker, rig.remount:
        restart()
        assert (shown(rig), rig.tier("hot")["capacity_bytes"]) == (changed, 2 * MIB)

    assert "has not changed rule.ne;" in policy(rig, "reset", "rule.ne", expect=1).stderr
    policy(rig, "reset", "rule.new", "hot.capacity")
    assert shown(rig) == before | {"rule.logs.priority": ("10", "policy set")}
    policy(rig, "reset")
    rig.remount()
    assert (shown(rig), rig.tier("hot")["capacity_bytes"]) == (before, 64 * MIB)


def test_a_bad_change_changes_nothing(rig):
    rig.share_binary()
    rig.mount(sections=RULE, warm=None)
    before = shown(rig)
    for bad, message in {
        "rule.logs.priority=high": "rule.logs.priority: 'high' is not a whole number",
        "hot.capcity=1G": "the nearest is 'capacity'",
        "hot.path=/elsewhere": "hot.path cannot change while mounted",
        "warm.capacity=1G": "the warm tier has no path",
        "rule.typo.priority=1": "rule typo does not say which files it is for",
        "rule.logs.pin=warm": "there is no warm tier",
        "limits.low_watermark=101%": "limits.low_watermark",
        "priority": "not of the form",
    }.items():
        assert message in policy(rig, "set", "hot.capacity=1M", bad, expect=1).stderr
    policy(rig, "set", expect=2)
    assert "only root and" in policy(rig, "set", "hot.capacity=1M", expect=1, **as_user(NOBODY)).stderr
    assert (shown(rig), rig.tier("hot")["capacity_bytes"]) == (before, 64 * MIB)
    assert "did you mean /logs?" in policy(rig, "set", f"rule.logs.match={rig.mnt}/logs").stderr


def test_reload_and_sighup_take_a_good_file_and_refuse_a_bad_one(rig):
    rig.mount(sections=RULE)
    policy(rig, "set", "limits.daily_egress=1G")
    supervisor = rig.status()["supervisor_pid"]
    line = edit(rig, "priority = 1", "priority = lots")
    assert f"{line}: rule.logs.priority" in policy(rig, "reload", expect=1).stderr
    assert line in rig.tierfs("policy", "check", rig.root / "tierfs.ini", expect=1).stderr
    os.kill(supervisor, signal.SIGHUP)
    wait_for(lambda: f"stays as it was: {line}" in rig.log(), "the refusal to be logged")
    assert shown(rig)["rule.logs.priority"][0] == "1"

    edit(rig, "lots", "2\n[hot]\ncapacity = 1G\n[mount]\nmemory = 1G")
    assert "valid, with 1 rule" in rig.tierfs("policy", "check", rig.root / "tierfs.ini").stderr
    assert "only the next mount will change mount.memory" in policy(rig, "reload").stderr
    edit(rig, "priority = 2", "priority = 3")
    os.kill(supervisor, signal.SIGHUP)
    wait_for(lambda: shown(rig)["rule.logs.priority"] == ("3", line), "SIGHUP to reload")

    edit(rig, "priority = 3", "half-edited")
    rig.kill_worker()
    now = shown(rig)
    assert (now["rule.logs.priority"][0], now["limits.daily_egress"][0]) == ("3", "1G")
    assert now["hot.capacity"][1] == "command line"
    rig.remount()
    assert shown(rig)["rule.logs.priority"][0] == "1"


def test_a_saved_change_that_no_longer_fits_does_not_stop_the_mount(rig):
    rig.mount(sections=RULE)
    policy(rig, "set", "rule.logs.priority=5", "hot.capacity=1M")
    rig.umount()
    assert "changed in rule.logs is ignored" in rig.tierfs(*rig.mount_arguments()).stderr
    assert "rule.logs.priority" not in shown(rig) and rig.tier("hot")["capacity_bytes"] == MIB


def test_a_shrunk_tier_moves_its_files_down(rig):
    files = dataset("d", 64, 16 * KIB)
    rig.mount(files)
    rig.promote()
    policy(rig, "set", "hot.capacity=256K")
    wait_for(lambda: rig.tier("hot")["files"] == 16, "hot to shrink")
    assert (rig.tier("warm")["files"], rig.tier("cold")["read_bytes"]) == (48, MIB)
    policy(rig, "reset")
    rig.promote()


def test_explain_says_where_why_and_what_next(rig):
    files = dataset("d", 8, 16 * KIB, classes=2) | {"a.log": b"x", "b.tar": b"x", "plain": b"x"}
    rig.mount(files, sections=RULE | {
        "rule brief": {"match": "a.*", "priority": "2", "demote_after": "1h"},
        "rule archives": {"match": "*.tar", "never": "hot warm"},
    })

    def explain(name):
        return rig.tierfs("explain", rig / name).stdout

    (rig / "a.log").read_bytes()
    rig.wait_closed()
    rig.tierfs("pin", "--for", "3d", rig / "d/c0")
    for name, phrases in {
        "a.log": ["on the hot tier", "last read", "priority = 1 (overridden by a later rule)",
                  f"rule brief ({rig.root}/tierfs.ini:", "priority = 2, demote_after = 1h",
                  "goes to cold in "],
        "b.tar": ["in the cold tier", "never read", "a rule keeps it from rising"],
        "plain": ["no rule applies", "a read brings it to hot, which has room"],
        "d/c0/00000": ["pinned to hot as part of d/c0/, until 'tierfs unpin' or for "],
        "d": ["4 files: 64.0 KiB on the hot tier", "4 files: 64.0 KiB in the cold tier",
              "4 files: pinned to hot"],
    }.items():
        text = explain(name)
        assert all(phrase in text for phrase in phrases), text

    whole = json.loads(rig.tierfs("explain", "--json", rig.mnt).stdout)
    assert (whole["files"], whole["tiers"]["hot"]["files"]) == (11, 5)
    counts = {row.get("rule"): row["files"] for row in whole["rules"]}
    assert counts == {"logs": 1, "brief": 1, "archives": 1, None: 9}
    assert rig.tier("cold")["read_bytes"] == 4 * 16 * KIB + 1, "explaining fetched something"
    assert "not in a tierfs mount" in rig.tierfs("explain", rig.root, expect=1).stderr
