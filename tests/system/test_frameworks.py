"""A plan never changes what a job trains on, and holds only what its rank reads.

Loading the frameworks takes longer than all the training, so one launch runs every setup.
"""

import itertools
import json
from pathlib import Path

import pytest

import ranks
from s3_proxy import s3_proxy
from support import wait_for, write_tree

SAMPLES = 48
SIZE = 1000
SETUPS = """
ddp distributed
ddp distributed batches workers
ddp random
ddp seeded
ddp distributed subset
torchdata stateful
torchdata stateful workers
torchdata stateful-distributed
torchdata stateful-distributed workers
torchdata distributed
torchdata distributed batches
fabric random
fabric distributed
fabric weighted
fabric random batches
lightning random
lightning distributed workers
lightning weighted
lightning random subset
lightning random batches
lightning stateful-distributed state
accelerate random
accelerate random before workers
accelerate random batches split
accelerate random subset
accelerate random seedable
accelerate random seedable state
transformers random
""".strip().splitlines()
# These draw from the whole dataset on each rank, and so do not split it.
UNSPLIT = ["ddp random", "ddp seeded", "torchdata stateful", "torchdata stateful workers", "fabric weighted",
           "lightning weighted"]
WAYS = [("none", "mount"), *itertools.product(["loader", "sampler"], ["mount", "disk"])]
# One epoch of each, on files of its own. A rank reads more than the 32 that would start prefetch.
COLD_SETUPS = ["ddp distributed", "torchdata stateful-distributed", "fabric random", "lightning random",
               "accelerate random seedable", "transformers random"]
COLD_SAMPLES = 160


def files(folder, count):
    return {f"{folder}/{n:03}": str(n).encode().ljust(SIZE) for n in range(count)}


def launch(rig, runs):
    """Returns each rank's report of each run."""
    scratch = rig.root / "job"
    scratch.mkdir()
    (scratch / "runs.json").write_text(json.dumps(runs, default=str))
    with open(scratch / "log", "w+") as log:
        job = rig.spawn(*ranks.torchrun(Path(__file__).with_name("frameworks_job.py"), scratch),
                        stdout=log, stderr=log, cwd=scratch)
        try:
            job.wait()
        finally:
            job.terminate()  # Only the launcher knows the ranks' process groups.
            job.wait()
    assert job.returncode == 0, (scratch / "log").read_text()
    return [json.loads((scratch / f"{rank}.json").read_text()) for rank in range(ranks.RANKS)]


def check_setup(setup, reports):
    """`reports[rank][way]` is what one rank saw."""
    for rank, by_way in enumerate(reports):
        plain = by_way["none", "mount"]
        assert len(plain["passes"]) >= 3 and len(plain["passes"][1]) < len(plain["passes"][0]), setup
        if setup != "fabric random batches":  # Fabric puts a sampler that does not shuffle in its place.
            assert plain["passes"][0] != plain["passes"][-1], f"{setup}: the epochs are not shuffled"
        for (way, place), report in by_way.items():
            what = f"{setup}, rank {rank}, planned by {way} on a {place}"
            assert (report["passes"], report["next_random"]) == (plain["passes"], plain["next_random"]), what
            assert place == "mount" or not report["plans"], what

        plans = by_way["loader", "mount"]["plans"]
        # The second epoch is left early. Lightning resumes by starting it again and leaving it early too.
        for number in [1, 2] if setup.startswith("lightning") and "state" not in setup else [1]:
            plans[number] = plans[number][:len(plain["passes"][number])]
        assert plans == plain["passes"], f"{setup}, rank {rank}"
    if setup not in UNSPLIT:
        first_epoch = [sample for by_way in reports for sample in by_way["loader", "mount"]["passes"][0]]
        if "subset" in setup:  # It does not divide evenly, so some samples come twice.
            assert set(first_epoch) == set(range(3, SAMPLES)), setup
        else:
            assert sorted(first_epoch) == list(range(SAMPLES)), setup


@pytest.mark.s3_only
@pytest.mark.timeout(600)
@pytest.mark.skipif(not ranks.PYTHON.exists(), reason=ranks.MISSING)
def test_every_framework_on_two_ranks(rig, make_nodes):
    """Each rank has its own mount and its own proxy, so that its requests can be counted."""
    nodes, proxies, endpoint = make_nodes(ranks.RANKS), [], rig.cold.settings["endpoint"]
    rig.cold.put(files("d", SAMPLES))
    for number in range(len(COLD_SETUPS)):
        rig.cold.put(files(f"cold{number}", COLD_SAMPLES))
    write_tree(rig.root, files("disk", SAMPLES))
    for node in nodes:
        proxies.append(rig.undo.enter_context(s3_proxy(endpoint)))
        rig.cold.settings["endpoint"] = proxies[-1].endpoint
        node.mount()
        node.wait_scanned()
        node.promote("d")
        proxies[-1].counters(reset=True)
    promoted_bytes = [node.tier("cold")["read_bytes"] for node in nodes]
    places = {"mount": [node / "d" for node in nodes], "disk": [rig.root / "disk"] * ranks.RANKS}
    cold_runs = [(f"{setup} once", "loader", [node / f"cold{number}" for node in nodes])
                 for number, setup in enumerate(COLD_SETUPS)]
    runs = [(setup, way, places[place]) for setup in SETUPS for way, place in WAYS]

    reports = [iter(of_rank) for of_rank in launch(rig, runs + cold_runs)]

    for setup in SETUPS:
        check_setup(setup, [{way: next(of_rank) for way in WAYS} for of_rank in reports])
    for node, proxy, of_rank, before in zip(nodes, proxies, reports, promoted_bytes):
        wait_for(lambda: not node.peek()["prefetch"]["busy"], "prefetch to finish")
        read = {(number, sample) for number, report in enumerate(of_rank) for sample in report["passes"][0]}
        assert len(read) == len(COLD_SETUPS) * COLD_SAMPLES // ranks.RANKS
        counted = proxy.counters()
        assert node.tier("cold")["read_bytes"] - before == len(read) * SIZE
        # A GET on a connection that the server has closed as idle is sent again on a new one.
        assert len(read) <= counted["GET"] <= len(read) + counted["connections"]
        assert node.peek()["plans"]["opens"] and not node.peek()["plans"]["skipped_paths"]
