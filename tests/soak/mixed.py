"""Mixed work on tiers that are too small for it, with constant migration and a faulty S3 server."""

import json
import os
import random
import socket
import statistics
import time
from pathlib import Path

from s3_proxy import s3_proxy
from support import MIB, Repeating
from workload import Workload

FAULTS = ["cut", "lost", "delay", "503", "error200"]
SAMPLES = 60
# Caches take a while to fill, so a shorter run says nothing of leaks.
JUDGED_FROM_S = 600


class Migrator:
    """Gives orders over the control socket, which costs far less than starting the command."""

    ORDERS = [("promote", "hot"), ("promote", "warm"), ("demote", "warm"), ("demote", "cold"),
              ("flush", None), ("refresh", None)]

    def __init__(self, rig, seed, rest_s):
        self.rig, self.rest_s, self.done = rig, rest_s, 0
        self.chance = random.Random(f"migrator {seed}")
        self.folders = sorted({os.path.dirname(name) for name in Workload.FILES})
        self.folders += [f"writer{n}" for n in range(4)]

    def step(self):
        order, tier = self.chance.choice(self.ORDERS)
        inode = (self.rig / self.chance.choice(self.folders)).stat().st_ino
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as control:
            control.connect(os.getxattr(self.rig.mnt, "system.tierfs.socket"))
            control.send(json.dumps({"order": order, "inodes": [inode], "to": tier}).encode())
            while "progress" in (answer := json.loads(control.recv(65536))):
                pass
        self.done += "done" in answer  # It may refuse: files are open, and room is short.
        time.sleep(self.rest_s)


def measure(pid):
    resident_pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
    return resident_pages * os.sysconf("SC_PAGE_SIZE") / MIB, len(os.listdir(f"/proc/{pid}/fd"))


def medians_by_sixth(values):
    size = len(values) // 6
    return [round(statistics.median(values[n * size:(n + 1) * size])) for n in range(6)]


def run(rig, seconds, seed, rest_s):
    with s3_proxy(rig.cold.settings["endpoint"], faults=FAULTS, delay_s=0.3, seed=seed) as proxy:
        rig.cold.settings["endpoint"] = proxy.endpoint
        rig.mount(Workload.FILES, hot=8 * MIB, warm=8 * MIB, memory="64MiB", snapshot_after="5s")
        worker, samples = rig.peek()["pid"], []
        migrator = Migrator(rig, seed, 10 * rest_s)
        proxy.set(fault_rate=0.03 if seconds > 60 else 0.1)
        oldest_s = 0
        workload = Workload(rig, seed, rest_s)
        with Repeating(migrator.step) as migrating, workload:
            while len(samples) < SAMPLES and not workload.has_failed() and not migrating.failure:
                outage = len(samples) % 10 == 5
                proxy.set(outage=outage)
                time.sleep(min(seconds / SAMPLES, 3))
                proxy.set(outage=False)
                time.sleep(max(seconds / SAMPLES - 3, 0))
                samples.append(measure(worker))
                oldest_s = max(oldest_s, rig.peek()["unflushed_age_s"])
        proxy.set(fault_rate=0)
        counters = proxy.counters()
        memory, descriptors = map(medians_by_sixth, zip(*samples))
        figures = {
            "seconds": seconds, "operations": workload.operations(), "orders": migrator.done,
            "written_to_flash_mib": rig.flash("written_bytes") // MIB, "s3_requests": counters["requests"],
            "s3_faults": counters["faults"], "resident_mib_by_sixth": memory,
            "descriptors_by_sixth": descriptors, "conflicts": rig.peek()["conflicts"],
            "oldest_change_s": round(oldest_s),
        }
        print(figures)
        workload.check()
        rig.umount()
    assert counters["faults"] and not figures["conflicts"]
    if seconds >= JUDGED_FROM_S:
        assert memory[5] <= 1.1 * memory[3], "memory grows"
        assert descriptors[5] <= descriptors[3] + 16, "descriptors leak"
        assert oldest_s < JUDGED_FROM_S / 2, "write-back is starved"
    return figures
