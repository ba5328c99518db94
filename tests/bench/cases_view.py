"""What a current view costs, and how soon it shows a change. The baseline mounts with `refresh = never`."""

import contextlib
import os
import random
import threading
import time

from cases import Figure, cpu_seconds
from cases_s3 import seconds_for, slow_bucket
from support import KIB, MIB, Repeating, wait_for

IDLE_S = 4  # Enough for the next open to count as a new job's.
STEADY_S = 90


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


def view_requests(bench):
    """Requests beside a job that probes for sidecars in 200 directories, and how soon changes show"""
    names = samples(bench.scaled(2000), 10)
    with slow_bucket() as bucket:
        bucket.put_many([*names, "inbox/old"], b"x")
        with cached_node(bucket) as rig, cached_node(bucket) as writer:
            rig.promote(timeout=3600)

            def step():
                load(rig, random.sample(names, min(len(names), 50)), probes=True)
                time.sleep(0.02)

            def until(condition):
                return seconds_for(wait_for, condition, "a change", timeout=300)

            def train(log, stopping):
                while not stopping.wait(1):
                    log.write(b"step\n")

            step()
            time.sleep(IDLE_S)
            yield Figure("idle for 10 s", [requests_for(rig, time.sleep, 10)], "requests", at_most=0)
            with Repeating(step):
                seconds = STEADY_S * min(bench.scale, 1)
                yield Figure("a steady job", [requests_for(rig, time.sleep, seconds) / seconds], "a second",
                             at_most=1.1)
                assert not (rig / "inbox/new").exists()
                bucket.cold.put({"inbox/new": b""})
                yield Figure("a new name is found", [until((rig / "inbox/new").exists)], "s", at_most=2)
                os.listdir(rig / "inbox")
                bucket.cold.put({"inbox/listed": b""})
                yield Figure("a new name is listed", [until(lambda: "listed" in os.listdir(rig / "inbox"))],
                             "s", at_most=60)

                (writer / "run").mkdir()
                with open(writer / "run/events", "ab", buffering=0) as log:
                    log.write(b"start\n")
                    writer.flush()
                    stopping = threading.Event()
                    threading.Thread(target=train, args=(log, stopping)).start()
                    until((rig / "run/events").exists)
                    with open(rig / "run/events", "rb", buffering=0) as board:
                        board.read()
                        followed = until(board.read)
                    stopping.set()
                yield Figure("an open log is followed", [followed], "s", at_most=120)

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

            rig.remount()
            wait_for(lambda: not rig.peek()["scanning"], "the scan")
            bucket.proxy.set(outage=True)
            yield Figure("first open in an outage", [seconds_for(load, rig, names[:1])], "s", at_most=0.5)
            load(rig, names)
            yield Figure("calls that waited in it", [rig.peek()["cold_wait"]["waits"]], "", at_most=1)
            bucket.proxy.heal()


def view_start(bench):
    """A job's first 20,000 opens among a million cached files, 1,000 to a directory, after a remount"""
    names = samples(bench.scaled(1_000_000), 1000)
    longer, requests, cpu = [], [], []
    with slow_bucket() as bucket:
        for first in range(0, len(names), 50_000):  # A file has only so many links.
            bucket.put_many(names[first:first + 50_000], b"")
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


VIEW_CASES = {"view-epochs": view_epochs, "view-requests": view_requests, "view-start": view_start}
