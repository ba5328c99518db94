"""PyTorch trains on Fashion-MNIST from a cold tier larger than flash, saves checkpoints and resumes.

TIERFS_TRAINING_SAMPLES=60000 uses the whole training set.
"""

import json
import os
import sys

import pytest

from support import REPOSITORY, assert_same, read_tree, run, wait_for

SAMPLES = int(os.environ.get("TIERFS_TRAINING_SAMPLES", 2000))
EXAMPLES = REPOSITORY / "tools/example"


def train(rig, epochs):
    output = run(sys.executable, EXAMPLES / "train.py", rig / "train", "--checkpoints", rig / "run",
                 "--epochs", epochs).stdout
    return [json.loads(line) for line in output.splitlines()]


@pytest.mark.timeout(240 + SAMPLES // 20)
def test_training_with_checkpoints_and_resuming(rig):
    run(sys.executable, EXAMPLES / "fashion_mnist.py", rig.root / "data/train", "--samples", SAMPLES)
    quarter = SAMPLES * 4096 // 4
    rig.mount(read_tree(rig.root / "data"), hot=quarter, warm=quarter)

    epochs = train(rig, 2)
    assert [(epoch["epoch"], epoch["samples"]) for epoch in epochs] == [(1, SAMPLES), (2, SAMPLES)]
    assert epochs[1]["loss"] < epochs[0]["loss"] and epochs[1]["accuracy"] > 0.6
    assert rig.peek()["plans"]["opens"] > SAMPLES
    rig.flush("run")
    assert os.listdir(rig / "run") == ["checkpoint.pt"]
    assert_same(rig.cold.read("run/checkpoint.pt"), (rig / "run/checkpoint.pt").read_bytes())

    wait_for(lambda: rig.flash("used_bytes") <= 2 * quarter, "flash to return to its capacity")
    rig.umount()
    rig.mount()
    cached = [tier for tier in rig.tiers("train").values() if tier != "cold"]
    assert 0.4 * SAMPLES <= len(cached) <= 0.5 * SAMPLES and set(cached) == {"hot", "warm"}

    rig.umount()
    rig.wipe("hot", "warm")
    rig.mount()
    [resumed] = train(rig, 3)
    assert resumed["epoch"] == 3 and resumed["loss"] < epochs[1]["loss"]
