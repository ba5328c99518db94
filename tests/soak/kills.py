"""SIGKILL for the worker: under load, and with a large index."""

import os
import random
import signal
import statistics
import time

from rig import is_running
from support import MIB, wait_for
from workload import Workload

PAUSE_S_MAX = 1


def kill_worker(rig):
    """Returns the seconds from the signal until the next worker has answered."""
    worker = rig.peek()["pid"]
    began = time.monotonic()
    os.kill(worker, signal.SIGKILL)
    while rig.peek()["pid"] == worker:
        pass
    rig.expected_restarts += 1
    assert not is_running(worker)
    return time.monotonic() - began


def kill_under_load(rig, count, seed, rest_s):
    chance, pauses = random.Random(seed), []
    with Workload(rig, seed, rest_s) as workload:
        while len(pauses) < count and not workload.has_failed():
            goal = workload.operations() + chance.randrange(10, 300)
            wait_for(lambda: workload.has_failed() or workload.operations() >= goal, "clients to go on", 90)
            pauses.append(kill_worker(rig))
    return workload, {
        "kills": len(pauses), "operations": workload.operations(), "files": rig.peek()["files"],
        "median_pause_s": round(statistics.median(pauses), 3), "longest_pause_s": round(max(pauses), 3),
    }


def run(rig, count, seed):
    rig.mount(Workload.FILES, hot=8 * MIB, warm=8 * MIB)
    workload, figures = kill_under_load(rig, count, seed, rest_s=0)
    workload.check()
    return figures


def run_indexed(rig, files, count, seed):
    """Each thousand files are links to one, which is quick to make; the index gives each name an inode."""
    for number in range(files // 1000):
        folder = f"{rig.cold.path}/many/{number}"
        os.makedirs(folder)
        open(f"{folder}/0", "w").close()
        for name in range(1, 1000):
            os.link(f"{folder}/0", f"{folder}/{name}")
    rig.mount(Workload.FILES)
    wait_for(lambda: not rig.peek()["unlisted_directories"], "the scan", timeout=1800)
    _, figures = kill_under_load(rig, count, seed, rest_s=0.01)
    assert figures["files"] >= files and figures["longest_pause_s"] < PAUSE_S_MAX, figures
    return figures
