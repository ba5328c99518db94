"""What a current view costs, and how soon it shows a change. The baseline mounts with `refresh = never`."""

import contextlib
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

from cases import Figure, cpu_seconds
from cases_s3 import proxied_bucket, seconds_for, slow_bucket
from support import KIB, MIB, Repeating, wait_for

IDLE_S = 4  # Enough for the next open to count as a new job's.
STEADY_S = 60


def samples(count, per_directory):
    return [f"set/c{n // per_directory}/{n}.jpg" for n in range(count)]


@contextlib.contextmanager
def cached_node(bucket, **settings):
    with bucket.rig() as rig:
        rig.mount_defaults.clear()
        rig.mount(hot=1024 * MIB, warm=None, backup_interval=0, **settings)
        wait_for(lambda: not rig.peek()["scanning"], "the scan", timeout=3600)
        yield rig


def load(rig, names, probes=False):
    for path in (f"{rig.mnt}/{name}" for name in names):
        assert not (probes and os.access(f"{path}.json", os.F_OK))
        fd = os.open(path, os.O_RDONLY)
        os.read(fd, 4 * KIB)
        os.close(fd)


def requests_for(rig, work, *arguments):
    before = rig.tier("cold")["requests"]
    work(*arguments)
    return rig.tier("cold")["requests"] - before


def view_epochs(bench):
    """Epochs over hot 4 KiB files in directories of 50, as a ratio to the speed with no checks"""
    names = samples(bench.scaled(4000), 50)
    with slow_bucket() as bucket:
        bucket.put_many(names, bytes(4 * KIB))
        with cached_node(bucket) as checked, cached_node(bucket, refresh="never") as unchecked:
            for rig in checked, unchecked:
                rig.promote(timeout=3600)
                load(rig, names, probes=True)
            plain, probing = [], []
            for seed in range(bench.repeats):
                order = random.Random(seed).sample(names * 8, len(names) * 8)
                rigs = [checked, unchecked][::1 if seed % 2 else -1]
                speed = {rig: bench.read_epoch(rig.mnt, order, 4 * KIB, seed) for rig in rigs}
                plain.append(speed[checked] / speed[unchecked])
                seconds = {rig: seconds_for(load, rig, order, probes=True) for rig in rigs}
                probing.append(seconds[unchecked] / seconds[checked])
    yield Figure("8 readers", plain, "x", at_least=0.95)
    yield Figure("with a probe for a sidecar", probing, "x", at_least=0.95)


def until(condition):
    return seconds_for(wait_for, condition, "a change", timeout=300)


def seconds_to_list(bucket, rig):
    os.listdir(rig / "outbox")
    bucket.cold.put({"outbox/new": b""})
    return until(lambda: "new" in os.listdir(rig / "outbox"))


def seconds_to_follow(writer, reader):
    """From the first open of a log that another node holds open, to the first bytes that it lacked."""
    (writer / "run").mkdir()
    with open(writer / "run/events", "ab", buffering=0) as log:
        log.write(b"start\n")
        with Repeating(lambda: (log.write(b"step\n"), time.sleep(1))):
            writer.flush()
            until((reader / "run/events").exists)
            with open(reader / "run/events", "rb", buffering=0) as board:
                board.read()
                return until(board.read)


def view_requests(bench):
    """Requests beside a job that probes for sidecars in 200 directories, and how soon changes show"""
    names = samples(bench.scaled(2000), 10)
    with slow_bucket() as bucket:
        bucket.put_many([*names, "inbox/old", "outbox/old"], b"x")
        with cached_node(bucket) as rig, cached_node(bucket) as writer, cached_node(bucket) as reader:
            rig.promote(timeout=3600)

            def step():
                load(rig, random.sample(names, min(len(names), 50)), probes=True)
                time.sleep(0.02)

            load(rig, names, probes=True)
            time.sleep(IDLE_S)
            yield Figure("idle for 5 s", [requests_for(rig, time.sleep, 5)], "requests", at_most=0)
            with Repeating(step) as job, ThreadPoolExecutor() as pool:
                listed = pool.submit(seconds_to_list, bucket, reader)
                followed = pool.submit(seconds_to_follow, writer, reader)
                job.wait_rounds(50)
                seconds = STEADY_S * min(bench.scale, 1)
                yield Figure("a steady job", [requests_for(rig, time.sleep, seconds) / seconds], "a second",
                             at_most=1.1)
                found = []
                for n in range(bench.repeats):
                    assert not (rig / f"inbox/new{n}").exists()
                    bucket.cold.put({f"inbox/new{n}": b""})
                    found.append(until((rig / f"inbox/new{n}").exists))
                yield Figure("a new name is found", found, "s", at_most=2)
                yield Figure("a new name is listed", [listed.result()], "s", at_most=60)
                yield Figure("an open log is followed", [followed.result()], "s", at_most=120)

            rig.tierfs("dataset", "create", rig / "set", "v1", timeout=3600)
            frozen = [name.replace("set", "set@v1") for name in names]
            load(rig, frozen)
            time.sleep(IDLE_S)
            yield Figure("an epoch of a version", [requests_for(rig, load, rig, frozen, True)], "requests",
                         at_most=0)

            def create(count):
                for n in range(count):
                    (rig / f"inbox/{n}.pt").touch()

            rig.tierfs("policy", "set", rig.mnt, "mount.writeback_delay=1h")
            yield Figure("creating 10,000 files", [requests_for(rig, create, bench.scaled(10_000))],
                         "requests", at_most=100)


def view_outage(bench):
    """Opens of hot files in 40 directories whose listings are due, once the server refuses connections"""
    names, firsts, waits = samples(80, 2), [], []
    with proxied_bucket() as bucket:
        bucket.cold.put(dict.fromkeys(names, b"x"))
        with cached_node(bucket) as rig:
            rig.promote()
            for _ in range(bench.repeats):
                rig.remount()
                wait_for(lambda: not rig.peek()["scanning"], "the scan")
                bucket.proxy.set(outage=True)
                firsts.append(seconds_for(load, rig, names[:1]))
                load(rig, names)
                waits.append(rig.peek()["cold_wait"]["waits"])
                bucket.proxy.heal()
    yield Figure("the first open", firsts, "s", at_most=0.5)
    yield Figure("calls that waited", waits, "", at_most=1)


def view_start(bench):
    """A job's first 20,000 opens among a million empty files, 1,000 to a directory, after a remount"""
    names = samples(bench.scaled(1_000_000), 1000)
    longer, requests, cpu = [], [], []
    with slow_bucket() as bucket:
        bucket.put_many(names, b"")
        with cached_node(bucket) as rig:
            for seed in range(bench.repeats):
                order = random.Random(seed).sample(names, min(len(names), 20_000))
                seconds = {}
                for refresh in "never", "auto":
                    rig.remount(refresh=refresh)  # A new daemon trusts no listing, as after a day idle.
                    bucket.proxy.counters(reset=True)
                    seconds[refresh] = seconds_for(load, rig, order)
                longer.append(seconds["auto"] - seconds["never"])
                requests.append(bucket.proxy.counters()["requests"])
                cpu.append(cpu_seconds(rig.peek()["pid"]))
    yield Figure("longer than with no checks", longer, "s", at_most=59)
    yield Figure("the daemon's CPU time", cpu, "s")
    yield Figure("listing", requests, "requests")


VIEW_CASES = {"view-epochs": view_epochs, "view-requests": view_requests, "view-start": view_start,
              "view-outage": view_outage}
