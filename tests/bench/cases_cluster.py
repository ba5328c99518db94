"""What one node asks of the cold and shared servers. These are counts, not times."""

import contextlib
import os
import random

from cases import Figure
from cases_s3 import Bucket, proxied_bucket, read_through
from s3_proxy import s3_proxy
from support import KIB, MIB, at_once, dataset, pattern

NODES = 4


def settle(nodes):
    for node in nodes:
        node.wait_status(open_handles=0, buffer_bytes=0)


def count(proxy, work):
    proxy.counters(reset=True)
    work()
    return proxy.counters()["requests"]


def cluster(bench):
    """Four nodes over one bucket, with a second bucket as the shared tier"""
    files = dataset("images", bench.scaled(2000), 110 * KIB, classes=10)
    size, large = 110 * KIB * len(files), pattern("large", MIB) * 256
    with proxied_bucket() as cold, contextlib.ExitStack() as stack:
        shared = Bucket(cold.server, stack.enter_context(s3_proxy(cold.server.endpoint)))
        cold.cold.put(files | {"large": large})
        sections = {
            "shared": {"path": shared.cold.address, "endpoint": shared.proxy.endpoint, "capacity": "1T",
                       "timeout": "30s"},
            "rule runs": {"match": "runs/**", "consistency": "shared"},
        }
        *nodes, late = everyone = [stack.enter_context(cold.rig()) for _ in range(NODES + 1)]

        def mount(node):
            node.mount(hot=1024 * MIB, warm=None, sections=sections, backup_interval=0)
            node.wait_scanned()

        def epoch(node):
            for name in random.Random(node.root.name).sample(sorted(files), len(files)):
                assert (node / name).read_bytes() == files[name]

        at_once(mount, nodes)
        yield Figure("mount and scan", [count(cold.proxy, lambda: mount(late))], "cold requests")
        shared.proxy.counters(reset=True)
        yield Figure("first epoch, a file", [count(cold.proxy, lambda: at_once(epoch, nodes)) / len(files)],
                     "cold requests")
        settle(nodes)
        yield Figure("  fetched by all", [cold.proxy.counters()["bytes_down"] / size], "x", at_most=1.2)
        yield Figure("  for each node", [shared.proxy.counters()["requests"] / len(files) / NODES],
                     "shared requests")
        yield Figure("a late node, a file", [count(shared.proxy, lambda: epoch(late)) / len(files)],
                     "shared requests")
        yield Figure("a later epoch", [count(shared.proxy, lambda: epoch(late))], "shared requests")

        shared.proxy.counters(reset=True)
        requests = count(cold.proxy, lambda: at_once(read_through, [node / "large" for node in nodes]))
        settle(everyone)
        yield Figure("one large file, a MiB", [requests / 256], "cold requests")
        fetched = cold.proxy.counters()["bytes_down"]
        yield Figure("  fetched by all", [fetched / len(large)], "x", at_most=1.2)
        asked = shared.proxy.counters()["requests"]
        yield Figure("  for each node", [asked / 256 / NODES], "shared requests")

        first, second = nodes[:2]
        os.makedirs(first / "runs/a/saving")
        for name in "warm-up", "saving/0":
            (second / "runs/a" / name).write_bytes(b"0")
        for label, work in {
            "saving a 256 MiB shard": lambda: (second / "runs/a/saving/1").write_bytes(large),
            "renaming it and another": lambda: os.rename(first / "runs/a/saving", first / "runs/a/done"),
            "opening it elsewhere": lambda: open(late / "runs/a/done/1", "rb").close(),
        }.items():
            yield Figure(label, [count(cold.proxy, work)], "cold requests")


CLUSTER_CASES = {"cluster": cluster}
