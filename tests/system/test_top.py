"""The figures of `tierfs status` that say where time and bytes go, and `tierfs top`."""

import contextlib
import fcntl
import json
import os
import pty
import select
import signal
import struct
import subprocess
import sys
import termios
import unicodedata
from pathlib import Path

import pytest

from rig import paused
from sampler import sampling
from support import KIB, MIB, NOBODY, Repeating, as_user, dataset, pattern, run, wait_for

ODD = os.fsdecode(b'q"\\\n\x1b[31m\xff')
ODD_TEXT = 'q"\\\\\\x0a\\x1b[31m\\xff'


def top(rig, *flags, **options):
    return rig.tierfs("top", "--once", "--interval", "100ms", *flags, rig.mnt, **options).stdout


def read_all(rig, tree):
    for name in tree:
        (rig / name).read_bytes()


def datasets(rig):
    return {row.pop("name"): row for row in rig.peek()["datasets"]}


def columns(line):
    return sum(1 + (unicodedata.east_asian_width(character) == "W") for character in line)


@pytest.mark.once
@pytest.mark.no_prefetch
def test_opens_and_migration_are_counted_by_dataset(rig):
    again, once = dataset("again", 6, 8 * KIB), dataset("once", 2, 8 * KIB)
    rig.mount(again | once | {"loose": b""})
    read_all(rig, [*again, *once])
    wait_for(lambda: rig.peek()["migration"]["promoted_bytes"] >= 64 * KIB, "the copies to be counted")
    assert rig.flash("files") == 8
    assert rig.peek()["migration"] == {"promoted_bytes": 64 * KIB, "demoted_bytes": 0, "reread_bytes": 0}
    read_all(rig, [*again, *again, "loose"])
    assert rig.peek()["migration"]["reread_bytes"] == 48 * KIB
    found = datasets(rig)
    assert found.pop("/")["opens"] == 1
    served = {name: (row.pop("served_bytes"), row.pop("cold_served_bytes")) for name, row in found.items()}
    assert found == {"/again": {"opens": 18, "cold_opens": 6, "opened_bytes": 144 * KIB},
                     "/once": {"opens": 2, "cold_opens": 2, "opened_bytes": 16 * KIB}}
    assert served == {"/again": (144 * KIB, 48 * KIB), "/once": (16 * KIB, 16 * KIB)}
    assert (rig.flash("opened_bytes"), rig.tier("cold")["opened_bytes"]) == (96 * KIB, 64 * KIB)
    assert rig.tier("cold")["read_latency"]["count"] == 8

    rig.wait_closed()
    rig.demote("once", to="warm")
    rig.promote("once")
    rig.demote("again")
    view = json.loads(top(rig, "--json"))
    assert rig.peek()["migration"] == {"promoted_bytes": 80 * KIB, "demoted_bytes": 64 * KIB,
                                       "reread_bytes": 48 * KIB}
    assert (view["efficiency"], view["hit_ratio"], view["promoted_bytes_per_s"]) == (0.6, None, 0)
    assert [row["name"] for row in view["datasets"]] == ["/again", "/once", "/"]


@pytest.mark.also_with_defaults
def test_a_file_that_is_half_on_flash_shows_its_hit_ratio_by_bytes(rig):
    def view_with_reads():
        view = json.loads(top(rig, "--json"))
        return None not in (view["byte_hit_ratio"], view["datasets"][0]["byte_hit_ratio"]) and view

    rig.mount({"tokens/big": pattern("big", 32 * MIB)}, hot=10 * MIB, warm=6 * MIB)
    rig.tierfs("promote", "--partial", rig / "tokens/big")
    rig.tierfs("promote", "--partial", "--to", "warm", rig / "tokens/big")
    where = rig.where("tokens/big")
    share = where["local_bytes"] / (32 * MIB)
    assert 0.25 < share < 0.75
    with sampling(rig, "tokens/big") as sampler:
        sampler.read([chunk * MIB + 8 * KIB for chunk in reversed(range(32))])
        status, text = rig.status(), rig.tierfs("status", rig.mnt).stdout
        assert (status["hit_ratio"], status["byte_hit_ratio"]) == (0, share)
        assert f"{share:.1%} of bytes and 0.0% of opens" in text
        assert json.loads(top(rig, "--json"))["total_byte_hit_ratio"] == share
        found = datasets(rig)["/tokens"]
        assert (found["served_bytes"], found["cold_served_bytes"]) == (256 * KIB, (1 - share) * 256 * KIB)
        assert f"flash served {share:.1%} of the 256" in rig.tierfs("explain", rig / "tokens").stdout
        tiers = json.loads(rig.tierfs("explain", "--json", rig / "tokens/big").stdout)["tiers"]
        for tier in "hot", "warm":
            assert tiers[tier]["chunk_bytes"] == rig.tier(tier)["used_bytes"] > 0
        with Repeating(lambda: sampler.read([8 * KIB])):
            view = wait_for(view_with_reads, "an interval with a read in it")
        assert view["hit_ratio"] is None
        assert view["byte_hit_ratio"] == view["datasets"][0]["byte_hit_ratio"] == 1


@pytest.mark.no_prefetch
def test_a_file_that_reaches_flash_between_its_open_and_its_read_is_a_miss(rig):
    rig.mount({"a": pattern("a", 64 * KIB)}, hot=8 * KIB)
    with open(rig / "a", "rb") as file:
        wait_for(lambda: rig.tier("warm")["files"], "the copy")
        file.read()
    assert (rig.flash("served_bytes"), rig.tier("cold")["served_bytes"]) == (0, 64 * KIB)


@pytest.mark.no_prefetch
@pytest.mark.parametrize("size", [8 * KIB, 2 * MIB])
def test_the_bytes_of_a_file_and_of_its_version_count_once(rig, size):
    rig.mount(dataset("d", 4, size))
    rig.tierfs("dataset", "create", rig / "d", "v1")
    rig.demote()
    read_all(rig, ["d@v1/c0/00000"])
    # Readahead begins after half a chunk, and may make the copy whole before the next read.
    ahead = rig.flash("served_bytes")
    assert ahead + rig.tier("cold")["served_bytes"] == size and ahead <= max(size - MIB // 2, 0)
    rig.wait_closed()
    rig.promote("d@v1")
    read_all(rig, ["d@v1/c1/00001", "d/c2/00002"])
    assert (rig.flash("served_bytes") - ahead, rig.tier("cold")["served_bytes"] + ahead) == (2 * size, size)


@pytest.mark.once
def test_datasets_are_bounded_and_can_lie_deeper(rig):
    tree = {f"sets/{n}/train/a": b"a" for n in range(50)}
    rig.mount(tree, sections={"metrics": {"dataset_depth": 2}})
    read_all(rig, tree)
    found = datasets(rig)
    assert len(found) == 33 and "/sets/0" in found
    assert sum(row["opens"] for row in found.values()) == 50


@pytest.mark.once
def test_rates_follow_the_load_and_survive_a_restart(rig):
    rig.mount({"set/a": pattern("a", MIB)}, refresh="never")  # To list the directory again is a wait.
    rig.promote()
    watcher = rig.spawn(rig.binary, "top", "--json", "--interval", "100ms", rig.mnt, stdout=subprocess.PIPE)
    views = map(json.loads, watcher.stdout)
    with Repeating((rig / "set/a").read_bytes):
        view = next(view for view in views if view["hit_ratio"])
        hot = view["tiers"][0]
        assert (view["hit_ratio"], view["cold_wait"]["wait_share"]) == (1, 0)
        assert hot["opens_per_s"] * view["interval_s"] > 0.99
    rig.kill_worker()
    view = next(view for view in views if not view["datasets"])
    assert view["interval_s"] == view["uptime_s"] and view["tiers"][0]["opens_per_s"] == 0
    wait_for(lambda: not rig.tierfs("umount", rig.mnt, expect=None).returncode, "a gap between readings")
    watcher.stdout.read()
    assert watcher.wait() == 1


@pytest.mark.s3_only
def test_waits_go_to_the_job_that_waited_and_only_its_user_sees_it(rig, proxy):
    rig.share_binary()
    rig.mount({"secret-set/a": b"a", "open/b": b"b", "open/c": b"c"}, refresh="never")
    rig.wait_scanned()
    (rig / "secret-set").chmod(0o700)
    rig.flush()
    for name in "secret-set/a", "open/b", "open/c":  # Asking for a mode would be one more wait.
        (rig / name).stat()
    proxy.set(latency_s=0.3)
    with paused(proxy.process.pid):  # A wait is timed from a moment after its request has left.
        ours = rig.spawn("cat", rig / "secret-set/a", stdout=subprocess.DEVNULL)
        theirs = rig.spawn("sh", "-c", 'cat "$0"/b & cat "$0"/c; wait', rig / "open",
                           stdout=subprocess.DEVNULL, **as_user(NOBODY))
        wait_for(lambda: rig.peek()["cold_wait"]["waiting"] == 3, "the three opens to wait")
    assert (ours.wait(), theirs.wait()) == (0, 0)

    status = rig.peek()
    jobs = {job["name"]: job for job in status["jobs"]}
    one, two = jobs[f"pgid-{ours.pid}"], jobs[f"pgid-{theirs.pid}"]
    assert (one["command"], one["uid"], one["waits"], one["waiting"]) == ("cat", 0, 1, 0)
    assert (two["uid"], two["waits"]) == (NOBODY, 2)
    assert 0.3 <= min(one["waited_s"], two["waited_s"]) and two["waited_s"] <= status["cold_wait"]["waited_s"]
    cold = json.loads(top(rig, "--json"))["tiers"][-1]
    assert 0.3 <= cold["total_p50_s"] <= cold["total_p99_s"] and cold["p50_s"] is None

    seen = top(rig, **as_user(NOBODY)) + rig.tierfs("status", "--json", rig.mnt, **as_user(NOBODY)).stdout
    assert f"pgid-{theirs.pid}" in seen and "only for root" in seen
    assert f"pgid-{ours.pid}" not in seen and "secret-set" not in seen

    before = status["cold_wait"]["waits"]
    rig.wait_tier("open/b", "hot")
    (rig / "open/b").read_bytes()
    assert rig.peek()["cold_wait"]["waits"] == before, "a hit is no wait"


@pytest.mark.once
@pytest.mark.no_prefetch
def test_the_shared_tier_is_told_apart_from_cold(rig):
    tree = dataset("set", 4, 8 * KIB)
    (rig.root / "shared").mkdir()
    rig.mount(tree, sections={"shared": {"path": rig.root / "shared", "capacity": "64M", "timeout": "30s"}})
    rig.promote(to="shared")
    rig.remount()
    watcher = rig.spawn(rig.binary, "top", "--json", "--interval", "100ms", rig.mnt, stdout=subprocess.PIPE)
    watcher.stdout.readline()
    read_all(rig, tree)
    tiers = next(view["tiers"] for view in map(json.loads, watcher.stdout) if view["tiers"][2]["hit_ratio"])
    assert [tier["name"] for tier in tiers] == ["hot", "warm", "shared", "cold"]
    assert tiers[2]["hit_ratio"] == 1 and tiers[2]["total_p50_s"] and tiers[3]["total_p50_s"] is None
    assert (rig.peek()["shared"]["read_latency"]["count"], rig.tier("cold")["received_bytes"]) == (4, 0)
    assert "\nShared " in top(rig) and "\nshared " in top(rig)


LAUNCHER = """
import pathlib, subprocess, sys
pathlib.Path("/proc/self/comm").write_text(sys.argv[1])
for path in sys.argv[2:]:
    subprocess.run(["sh", "-c", 'cat "$0"; true', path], start_new_session=True, check=True)
"""


@pytest.mark.s3_only
def test_ranks_count_with_their_launcher_but_a_servers_children_do_not(rig):
    rig.mount({name: b"x" for name in "abcd"})
    rig.wait_scanned()
    launcher = rig.spawn(sys.executable, "-c", LAUNCHER, "torchrun", rig / "a", rig / "b")
    assert launcher.wait() == 0
    assert [job["name"] for job in rig.peek()["jobs"]] == [f"pgid-{launcher.pid}"]
    assert rig.spawn(sys.executable, "-c", LAUNCHER, "jupyter-lab", rig / "c", rig / "d").wait() == 0
    assert len(rig.peek()["jobs"]) == 3


@contextlib.contextmanager
def cgroup(name):
    """In a hierarchy with no controllers, which limits nothing."""
    mounted = [row.split()[1] for row in Path("/proc/mounts").read_text().splitlines()
               if " cgroup2 rw" in row or "name=systemd" in row]
    if not mounted or not os.access(mounted[0], os.W_OK):
        pytest.skip("there is no cgroup hierarchy to write to")
    path = Path(mounted[0], name)
    path.mkdir()
    try:
        yield path
    finally:
        path.rmdir()


@pytest.mark.s3_only
def test_a_stuck_slurm_job_shows_while_it_waits(rig, proxy):
    rig.mount({"a": b"a"}, refresh="never")
    rig.wait_scanned()
    (rig / "a").stat()  # Now the job has one wait, and not several with gaps between them.
    proxy.set(outage=True)
    with cgroup(f"job_{os.getpid()}") as group:
        job = rig.spawn("sh", "-c", 'echo $$ >"$0"/cgroup.procs; exec cat "$1"', group, rig / "a")
        try:
            wait_for(lambda: rig.peek()["cold_wait"]["waiting"], "the read to wait")
            view = json.loads(top(rig, "--json"))
        finally:
            job.kill()
            job.wait()
    assert (view["jobs"][0]["name"], view["jobs"][0]["waiting"]) == (f"slurm-{os.getpid()}", 1)
    assert view["jobs"][0]["wait_share"] > 0.5
    wait_for(lambda: rig.peek()["cold_wait"]["waiting"] == 0, "the killed job's wait to end")
    wait_for(lambda: rig.tier("cold")["errors"], "the failure to be counted")
    proxy.heal()


@pytest.mark.s3_only
def test_a_slurm_job_is_known_by_its_sluid(rig):
    rig.mount({"a": b"a"})
    rig.wait_scanned()
    scope = f"node{os.getpid()}_slurmstepd.scope"
    with cgroup(scope), cgroup(f"{scope}/s7QW2M0C4HX100") as group:
        run("sh", "-c", 'echo $$ >"$0"/cgroup.procs; exec cat "$1"', group, rig / "a")
    assert [job["name"] for job in rig.peek()["jobs"]] == ["slurm-s7QW2M0C4HX100"]


@pytest.mark.once
def test_any_name_is_text_and_fits_80_columns(rig):
    tree = {f"{name}/a": b"a" for name in (ODD, "画像" * 40, "x" * 255)}
    rig.mount(tree)
    (rig.root / ODD).symlink_to("/bin/cat")
    run(rig.root / ODD, *(rig / name for name in tree), start_new_session=True)
    text = top(rig)
    assert f"/{ODD_TEXT} " in text and "画像画像" in text and "...xxx" in text
    assert all(line.isprintable() and columns(line) <= 80 for line in text.split("\n"))
    assert ODD_TEXT in [job["command"] for job in json.loads(top(rig, "--json"))["jobs"]]


@pytest.mark.once
@pytest.mark.parametrize("ending", ["q", signal.SIGINT])
def test_the_live_view_fits_the_terminal_and_gives_it_back(rig, ending):
    tree = {f"{n}/a": b"a" for n in range(30)}
    rig.mount(tree)
    read_all(rig, tree)
    ours, theirs = pty.openpty()
    rig.undo.callback(os.close, ours)
    rig.undo.callback(os.close, theirs)
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    before, shown = termios.tcgetattr(theirs), bytearray()

    def drawn():
        while select.select([ours], [], [], 0)[0]:
            shown.extend(os.read(ours, 65536))
        return shown

    child = rig.spawn(rig.binary, "top", "--interval", "100ms", rig.mnt, stdin=theirs, stdout=theirs)
    wait_for(lambda: drawn().count(b"\x1b[J") >= 2, "two frames")
    frame = shown.split(b"\x1b[H")[2]
    assert frame.count(b"\n") == 23 and b"pgid-" in frame and b"whole device" in frame
    assert termios.tcgetattr(theirs) != before
    os.write(ours, b"q") if ending == "q" else child.send_signal(ending)
    wait_for(lambda: drawn().endswith(b"\x1b[?1049l"), "the screen to be put back")
    assert child.wait() == (0 if ending == "q" else -ending)
    assert termios.tcgetattr(theirs) == before


@pytest.mark.once
def test_wrong_usage_is_explained(rig):
    assert "not in a tierfs mount" in rig.tierfs("top", rig.root, expect=1).stderr
    for interval in "0", "2h", "soon":
        assert "--interval" in rig.tierfs("top", "--interval", interval, rig.root, expect=2).stderr
