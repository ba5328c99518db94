"""`tierfs bench` counts what it says it does. How fast it goes is not judged here."""

import json
import os

import pytest

from support import MIB

pytestmark = pytest.mark.once


def bench(rig, *flags, **options):
    result = rig.tierfs("bench", "--cached", "--json", *flags, rig.mnt, **options)
    return result.stderr if result.returncode else [json.loads(line) for line in result.stdout.splitlines()]


def test_each_load_moves_its_bytes_and_cleans_up(rig):
    rig.mount(hot=512 * MIB, options=["no_passthrough"])
    expected = {"cosmoflow": (3, 3 * 2_830_000), "images": (3, 330_000), "tiny": (3, 12_000),
                "random-4k": (192, 192 * 4096), "random-128k": (6, 6 * 131072), "scan": (3, 0),
                "create": (3, 12_000), "checkpoint-save": (3, 3 * MIB), "checkpoint-load": (3, 3 * MIB)}
    rows = bench(rig, "--load", ",".join(expected), "--files", 3, "--size", "3M", "--epochs", 2)
    assert [(row["load"], row["samples"], row["bytes"]) for row in rows] == [
        (load, *counts) for load, counts in expected.items() for _epoch in range(2)]
    assert all(0 < row["p50_ms"] <= row["p99_ms"] <= row["max_ms"] for row in rows)
    assert all(0 < row["accelerator_utilisation"] < 1 for row in rows[:4])
    assert all(row["accelerator_utilisation"] is None for row in rows[4:])
    assert os.listdir(rig.mnt) == []


@pytest.mark.parametrize("access", ["read", "mmap", "direct"])
def test_prepared_data_is_really_read_and_is_kept(rig, access):
    flags = ["--load", "images", "--files", 20, "--access", access]
    rig.tierfs("bench", "--prepare", *flags, rig.cold.path)
    rig.mount()
    [row] = bench(rig, *flags)
    assert row["access"] == access and rig.tier("cold")["read_bytes"] == row["bytes"] == 20 * 110_000
    os.truncate(sorted(rig.mnt.glob("*/*/*/0*"))[0], 1001)
    assert "is short" in bench(rig, *flags, expect=1)


def test_bad_flags_are_refused_before_anything_is_written(rig):
    for flags in ["--load", "bert"], ["--size", "big"], ["--access", "dma"], ["--epochs", 0]:
        assert bench(rig, *flags, expect=2)
    assert "ask for less" in bench(rig, "--load", "images", "--size", "1P", expect=1)
    assert os.listdir(rig.mnt) == []
