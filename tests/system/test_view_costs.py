"""Keeping the view of the cold tier current costs few requests, threads and waits (I11)."""

import os
import time
from pathlib import Path

import pytest

from rig import NEVER
from support import DIRECTORY, Repeating, assert_tree, dataset, read_tree, wait_for, wait_next_second
from views import BY_NAME_S, mount_all, save


def requests_of(rig, work):
    before = rig.tier("cold")["requests"]
    work()
    return rig.tier("cold")["requests"] - before


@pytest.mark.s3_only
def test_promote_repeats_no_current_listing_and_waits_out_no_outage(rig, proxy):
    mount_all([rig], {"set/a/b/f": b"f"})
    proxy.inject("delay", match=r"max-keys=1000&\S*%2Fa%2F", delay_s=0)
    rig.promote("set")
    assert not proxy.counters()["faults"]
    rig.remount()
    proxy.inject("delay", match=r"max-keys=1000&\S*%2Fa%2F", delay_s=600)
    rig.promote("set")


@pytest.mark.s3_only
def test_probes_and_creates_cost_no_request_each(rig):
    files = dataset("set", 600, 1, classes=30)
    mount_all([rig], files | {"runs/old": b""}, writeback_delay=NEVER)
    wait_next_second()
    rig.promote()
    rig.refresh()  # However long that took, no listing is now due.

    def epoch():
        for name in files:
            assert not (rig / f"{name}.json").exists()
            (rig / name).read_bytes()

    def create():
        for n in range(300):
            save(rig / f"runs/{n}.pt", b"")

    # Any epoch may begin with 8 checks of directories that have been quiet.
    for work, allowed in (epoch, 30), (create, 30), (epoch, 8 + 2):
        began = time.monotonic()
        assert requests_of(rig, work) <= allowed + 2 * (time.monotonic() - began)

    # Neither has used up what another job needs.
    assert not (rig / "runs/done").exists()
    rig.cold.put({"runs/done": b""})
    wait_until = time.monotonic() + BY_NAME_S
    while time.monotonic() < wait_until:
        epoch()
    assert (rig / "runs/done").exists()


@pytest.mark.s3_only
def test_an_idle_mount_and_a_version_ask_nothing(rig):
    mount_all([rig], {"set/a/f": b"f"})
    rig.tierfs("dataset", "create", rig / "set", "v1")
    read_tree(rig / "set@v1")
    assert not any((rig / f"set/a/{n}.json").exists() for n in range(100))
    time.sleep(BY_NAME_S + 0.5)

    def read_version():
        until = time.monotonic() + 2.5
        while time.monotonic() < until:
            assert (rig / "set@v1/a/f").read_bytes() == b"f" and not (rig / "set@v1/a/absent").exists()

    assert requests_of(rig, lambda: time.sleep(2.5)) == 0
    assert requests_of(rig, read_version) == 0


@pytest.mark.s3_only
def test_a_job_that_starts_has_its_tree_listed_in_parallel(rig, proxy):
    files = dataset("set", 200, 1, classes=200)
    mount_all([rig], files | dataset("other", 50, 1, classes=50))
    rig.promote("set")
    rig.umount()
    changed = {name: b"new" for name in list(files)[::20]}
    rig.mount(changed)
    proxy.set(latency_s=0.1)
    proxy.counters(reset=True)
    assert {name: (rig / name).read_bytes() for name in files} == files | changed
    assert proxy.counters()["most_at_once"] >= 8 and proxy.counters()["LIST"] <= 215
    assert rig.peek()["cold_wait"]["waits"] < len(files), "each directory was waited for"
    status = rig.status()
    assert status["view_age_s"] < status["view_bound_s"] and status["view_bound_s"] > 200
    assert "listings in use are up to" in rig.tierfs("status", rig.mnt).stdout


@pytest.mark.once
def test_large_directories_are_listed_a_few_at_a_time(rig):
    """A listing holds a thread between its pages. With many begun and none ended, a rename found none."""
    folders = [f"set/c{n}" for n in range(8)]
    rig.cold.put(dict.fromkeys(folders, DIRECTORY) | {"f": b""})
    for folder in folders:
        for n in range(1001):
            os.link(rig.cold.path / "f", f"{rig.cold.path}/{folder}/{n}")
    mount_all([rig], {}, sections={"limits": {"refresh_rate": 50}})

    def step():
        for folder in folders:
            assert not any((rig / f"{folder}/{n}.json").exists() for n in range(50))
            (rig / folder / "0").read_bytes()
        time.sleep(0.1)

    def threads():
        tasks = Path(f"/proc/{rig.peek()['pid']}/task")
        return [path.read_text() for path in tasks.glob("*/comm")].count("consistency\n")

    step()
    before = rig.peek()["files"]
    rig.cold.put({f"{folder}/new": b"" for folder in folders})
    with Repeating(step):
        wait_for(lambda: rig.peek()["files"] == before + len(folders), "a round of listings")
    assert threads() <= 5


@pytest.mark.s3_only
@pytest.mark.parametrize("fault", ["refused", "delay", "503"])
def test_an_outage_holds_up_no_known_name(rig, proxy, fault):
    files = dataset("set", 40, 1, classes=40)
    mount_all([rig], files, writeback_delay=NEVER)
    rig.promote()
    read_tree(rig.mnt)
    rig.remount()
    rig.wait_scanned()
    proxy.set(outage=True) if fault == "refused" else proxy.inject(fault, delay_s=8)
    began = time.monotonic()
    assert_tree(read_tree(rig.mnt), files)
    assert not (rig / "set/absent").exists()
    save(rig / "set/new", b"new")
    (rig / "set/c0").rename(rig / "set/moved")
    assert time.monotonic() - began < 5 and rig.peek()["cold_wait"]["waits"] <= 1

    rig.cold.put({"set/c1/00001": b"changed"})
    proxy.heal()
    wait_for(lambda: (rig / "set/c1/00001").read_bytes() == b"changed", "the view to catch up")
