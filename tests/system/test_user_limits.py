"""No user can take more than a share of the tiers or the daemon, or undo another's pin."""

import errno
import fcntl
import os
import subprocess
import sys

import pytest

from rig import NEVER
from support import MIB, as_user, dataset, fails_with, opened, wait_for
from users import ALICE, BOB, CAROL, FILE, by, crowd_out, files, give, held, holders, mount, on_hot, python

SEND = 1 << 30 | 8192 << 16 | ord("t") << 8 | 0xF2
once = pytest.mark.once


@once
def test_the_limits_on_pins(rig):
    mount(rig, files("a", 8) | files("b", 8) | files("c", 1) | files("big", 9))
    for command in "pin", "promote":
        assert "limits.user_hold" in by(ALICE, rig, command, rig / "big", expect=1).stderr
    assert not on_hot(rig, "big")
    assert "expires after 7d" in by(ALICE, rig, "pin", "--for", "30d", rig / "a").stderr
    assert "limits.user_hold" in by(ALICE, rig, "pin", rig / "c", expect=1).stderr
    by(ALICE, rig, "pin", rig / "a")  # To renew takes no more.
    by(BOB, rig, "pin", rig / "b")
    assert "limits.all_users_hold" in by(CAROL, rig, "pin", rig / "c", expect=1).stderr
    by(CAROL, rig, "pin", rig / "a")  # Nor does sharing.
    rig.tierfs("pin", rig / "c")
    assert "removed 1 pin" in by(CAROL, rig, "unpin", rig.mnt).stderr

    rig.remount()
    crowd_out(rig)
    assert [len(on_hot(rig, name)) for name in "abc"] == [8, 8, 1]
    pins = {row["pin"]: row for row in holders(rig, CAROL)["pins"]}
    assert (pins["a/"]["uid"], pins["c/"]["expires_in_s"]) == (ALICE, None)
    assert 6.9 < pins["a/"]["expires_in_s"] / 86400 <= 7
    assert f"held by uid {BOB}: 2.0 MiB on hot" in rig.tierfs("policy", "show", rig.mnt).stdout

    rig.tierfs("unpin", rig / "b")
    rig.tierfs("policy", "set", rig.mnt, "limits.user_hold_for=1s")
    by(ALICE, rig, "pin", rig / "a")
    wait_for(lambda: not held(rig), "the pin to expire")
    rig.demote("a")
    assert not on_hot(rig, "a")


@once
def test_no_pin_undoes_that_of_another(rig):
    mount(rig, files("a", 2) | files("r", 2), warm=8 * MIB)
    give(rig / "a", BOB)
    by(ALICE, rig, "pin", rig / "a")
    rig.tierfs("pin", "--to", "warm", rig / "r")
    for words in ["pin", "--to", "warm", rig / "a/00"], ["demote", rig / "a"], ["pin", rig / "r/00"]:
        assert "it is pinned" in by(BOB, rig, *words, expect=1).stderr
    assert "no pin there" in by(BOB, rig, "unpin", rig.mnt).stderr
    assert rig.tiers() == {"a/00": "hot", "a/01": "hot", "r/00": "warm", "r/01": "warm"}
    rig.tierfs("pin", "--to", "warm", rig / "a")
    assert set(rig.tiers().values()) == {"warm"}


@once
def test_a_pinned_tree_that_grows_holds_no_more_than_the_limit(rig):
    mount(rig, files("a", 2) | files("b", 8))
    by(ALICE, rig, "pin", rig / "a")
    by(BOB, rig, "pin", rig / "b")
    for number in range(2, 20):
        (rig / f"a/{number:02}").write_bytes(bytes(FILE))
    rig.flush()
    wait_for(lambda: any(row["outgrown"] for row in holders(rig)["pins"]), "the pin to be measured")
    assert held(rig) == {ALICE: 8, BOB: 8}
    rig.demote("a")
    assert on_hot(rig, "a") == [f"{number:02}" for number in range(8)]
    rig.tierfs("policy", "set", rig.mnt, "limits.user_hold=1MiB")
    wait_for(lambda: held(rig) == {ALICE: 4, BOB: 4}, "a lower limit to apply")


@once
def test_the_limits_on_requests(rig):
    mount(rig, files("d", 12) | files("p", 2) | files("q", 8))
    rig.tierfs("dataset", "create", rig / "d", "v1")
    version = rig / "d@v1"
    by(ALICE, rig, "pin", rig / "p")
    note = by(ALICE, rig, "dataset", "request", version).stderr
    assert "only 6 of its 12 files" in note and "limits.user_hold" in note and "expires after 7d" in note
    by(BOB, rig, "dataset", "request", version)
    assert held(rig) == {ALICE: 8, BOB: 8}
    assert "limits.all_users_hold" in by(CAROL, rig, "pin", rig / "q", expect=1).stderr
    rig.kill_worker()
    crowd_out(rig)
    assert len(on_hot(rig, "d")) == 8

    many = """
request = dict(order="dataset request", tree="d", version="v1", for_s=0)
for number in range(99):
    tierfs._control.order(request | dict(id=str(number)), [b"."])
    print(number)"""
    rig.tierfs("policy", "set", rig.mnt, "limits.all_users_hold=0")
    result = python(CAROL, rig, many, expect=1)
    assert len(result.stdout.split()) == 64 and "64 requests of one user" in result.stderr
    assert held(rig)[CAROL] == 0
    rig.tierfs("dataset", "release", "--all", version)
    rig.tierfs("policy", "set", rig.mnt, "limits.user_hold_for=1s")
    by(BOB, rig, "dataset", "request", version)
    wait_for(lambda: not holders(rig)["requests"], "the request to expire")


@once
def test_the_limits_on_counts(rig):
    mount(rig, dataset("d", 1001, 0))
    paths = sorted(str(path) for path in (rig / "d").rglob("*") if path.is_file())
    by(ALICE, rig, "pin", "-", input="\n".join(paths[:1000]))
    assert "1000 pins" in by(ALICE, rig, "pin", paths[1000], expect=1).stderr
    by(BOB, rig, "pin", paths[1000])
    too_many = """
fd, answer = os.open(".tierfs-control", os.O_RDONLY), tierfs._control.query(b".", "pass")
for _ in range(98):
    tierfs._control._converse(
        fd, dict(order="flush", more=True, inodes=[1] * 1024, passes=[answer["pass"]] * 1024), None)"""
    assert "at most 100000 paths" in python(ALICE, rig, too_many, expect=1).stderr

    for order in "stop", "trace", "dataset import", "policy set":
        assert "tierfs._control.Error" in python(
            ALICE, rig, f"tierfs._control.order(dict(order={order!r}), [b'.'])", expect=1).stderr
    with opened(rig / ".tierfs-control") as fd:
        with fails_with(errno.EMSGSIZE):
            fcntl.ioctl(fd, SEND, bytearray(8192))
        with fails_with(errno.EMSGSIZE):
            for _ in range(9):
                fcntl.ioctl(fd, SEND, bytearray(b"x" * 8192))


@once
def test_a_user_with_too_many_commands_keeps_only_themselves_waiting(rig):
    mount(rig, {"f": b"f"})
    hog = rig.spawn(sys.executable, "-c", f"""
import os
fds = []
try:
    while True:
        fds.append(os.open("{rig.mnt}/.tierfs-control", os.O_RDONLY))
except BlockingIOError:
    print(len(fds), flush=True)
input()""", stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, **as_user(ALICE))
    assert hog.stdout.readline() == "16\n"
    waiting = rig.spawn(rig.binary, "promote", rig / "f", stderr=subprocess.PIPE, text=True, **as_user(ALICE))
    assert "too many" in waiting.stderr.readline()
    by(BOB, rig, "flush", rig.mnt)
    rig.flush()
    hog.communicate("\n")
    assert waiting.wait() == 0 and on_hot(rig, "") == ["f"]


@once
def test_a_user_may_hold_the_start_of_a_file_that_is_over_the_limit(rig):
    mount(rig, {"tokens": bytes(5 * MIB)})
    assert "limits.user_hold" in by(ALICE, rig, "pin", rig / "tokens", expect=1).stderr
    assert "only 2.0 MiB" in by(ALICE, rig, "promote", "--partial", rig / "tokens").stderr
    by(ALICE, rig, "pin", "--partial", rig / "tokens")
    assert rig.where("tokens")["local_bytes"] == 2 * MIB
    assert f"held by uid {ALICE}: 2.0 MiB on hot" in rig.tierfs("policy", "show", rig.mnt).stdout
    with opened(rig / "tokens") as fd:
        os.pread(fd, 1, 3 * MIB)
        wait_for(lambda: rig.where("tokens")["local_bytes"] == 3 * MIB, "another chunk to be stored")
    rig.remount(writeback_delay=NEVER)  # A flushed file of the crowd could be evicted instead of a chunk.
    crowd_out(rig)
    assert rig.where("tokens")["local_bytes"] == 2 * MIB


@once
@pytest.mark.parametrize("then", ["write", "promote", "read"])
def test_a_file_whose_start_a_user_holds_can_still_be_fetched_whole(rig, then):
    mount(rig, {"tokens": bytes(5 * MIB)})
    by(ALICE, rig, "pin", "--partial", rig / "tokens")
    if then == "read":
        with opened(rig / "tokens") as fd:
            os.pread(fd, 1, 3 * MIB)
            wait_for(lambda: rig.where("tokens")["local_bytes"] == 3 * MIB, "another chunk")
        wait_for(lambda: rig.where("tokens")["local_bytes"] == 5 * MIB, "the fill that a close starts")
        wait_for(lambda: crowd_out(rig) or rig.where("tokens")["local_bytes"] < 5 * MIB, "an eviction")
        assert rig.where("tokens")["local_bytes"] >= 2 * MIB
        return
    command = {"write": ["sh", "-c", 'echo x >> "$0"'], "promote": [rig.binary, "promote"]}[then]
    job = rig.spawn(*command, rig / "tokens")
    try:
        assert job.wait(timeout=20) == 0
    finally:
        rig.tierfs("unpin", rig / "tokens")  # It would end a hang.
