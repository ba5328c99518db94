"""Automatic prefetch: what it fetches, and what it leaves alone."""

import os
import random

import pytest

from support import KIB, MIB, assert_same, dataset, pattern, read_range, wait_for

pytestmark = pytest.mark.once
SIZE = 8 * KIB


def shuffled(names, seed=0):
    return random.Random(seed).sample(sorted(names), len(names))


def settle(rig):
    def quiet():
        status = rig.peek()
        return not status["open_handles"] and not status["prefetch"]["busy"]

    wait_for(quiet, "prefetch to finish")


def read(rig, tree, names, every=8):
    """Like a job that computes between reads for as long as prefetch needs."""
    for number, name in enumerate(names, 1):
        assert_same((rig / name).read_bytes(), tree[name], name)
        if number % every == 0:
            settle(rig)
    settle(rig)


def on_flash(rig, name=""):
    return {path for path, tier in rig.tiers(name).items() if tier != "cold"}


def mount(rig, tree, **settings):
    rig.mount(tree, **settings)
    rig.wait_scanned()


LAYOUTS = {
    "flat": lambda n: f"teams/vision/train/{n:04}",
    "classes": lambda n: f"teams/vision/train/c{n % 20}/{n}",
    "a-folder-a-sample": lambda n: f"teams/vision/train/{n}/image",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_shuffled_epoch_has_the_rest_fetched_and_nothing_beside_it(rig, layout):
    train = {LAYOUTS[layout](n): pattern(n, SIZE) for n in range(400)}
    mount(rig, train | dataset("teams/vision/other", 20, SIZE))
    read(rig, train, shuffled(train)[:160])
    assert on_flash(rig) == set(train)
    assert rig.tier("cold")["opens"] < 80
    assert rig.tier("cold")["read_bytes"] == len(train) * SIZE
    assert rig.peek()["prefetch"]["files"] >= len(train) - 80
    assert "Prefetched" in rig.tierfs("status", rig.mnt).stdout


def test_a_dataset_that_goes_cold_again_is_prefetched_again(rig):
    tree = dataset("d", 150, SIZE, classes=1)
    mount(rig, tree)
    for seed in range(2):
        rig.demote()
        read(rig, tree, shuffled(tree, seed)[:64])
        assert on_flash(rig) == set(tree)


def test_speculation_is_capped_by_what_was_read(rig):
    tree = dataset("a", 600, SIZE, classes=1) | dataset("b", 200, SIZE, classes=1)
    mount(rig, tree)
    names = shuffled([name for name in tree if name.startswith("a")])
    read(rig, tree, names[:20] * 3)
    assert on_flash(rig) == set(names[:20])
    read(rig, tree, names[20:40])
    assert 100 < len(on_flash(rig)) <= 9 * 40

    read(rig, tree, sorted(name for name in tree if name.startswith("b"))[:20], every=1)
    assert 40 < len(on_flash(rig, "b")) <= 4 * 20


def test_reading_headers_does_not_fetch_whole_files(rig):
    tree = {f"d/{n:02}": bytes(8 * MIB) for n in range(12)}
    mount(rig, tree, hot=256 * MIB)
    for name in sorted(tree)[:6]:
        assert read_range(rig / name, 0, 100) == bytes(100)
        settle(rig)
    assert rig.peek()["prefetch"]["files"] == 0


def test_name_order_is_followed_across_directories(rig):
    tree = dataset("d", 120, SIZE, classes=12)
    mount(rig, tree)
    read(rig, tree, sorted(tree)[:50], every=2)
    assert on_flash(rig) >= set(sorted(tree)[:90])
    assert rig.tier("cold")["opens"] <= 20


def test_name_order_is_followed_when_flash_is_full(rig):
    tree = dataset("d", 120, SIZE, classes=1)
    mount(rig, tree, hot=20 * SIZE, warm=None)
    read(rig, tree, sorted(tree)[:60], every=2)
    wait_for(lambda: rig.tier("cold")["read_bytes"] == len(tree) * SIZE, "the next files to be in memory")
    read(rig, tree, sorted(tree)[60:])
    assert rig.tier("cold")["read_bytes"] == len(tree) * SIZE
    # Eight fetches race for the last of the room, and a file that is read displaces one that is not yet.
    assert 20 * SIZE <= rig.flash("written_bytes") <= (20 + 8) * SIZE
    rig.wait_status(buffer_bytes=0)


def test_a_dataset_that_does_not_fit_is_fetched_once_and_keeps_its_half(rig):
    tree = dataset("d", 300, SIZE, classes=6)
    mount(rig, tree, hot=150 * SIZE, warm=None)
    read(rig, tree, shuffled(tree), every=20)
    assert rig.tier("cold")["read_bytes"] <= 1.05 * len(tree) * SIZE
    for seed in 1, 2:
        read(rig, tree, shuffled(tree, seed), every=20)
    assert rig.tier("cold")["read_bytes"] <= 2.1 * len(tree) * SIZE
    assert rig.flash("written_bytes") <= 160 * SIZE


def test_a_new_dataset_is_prefetched_over_an_abandoned_one(rig):
    old, new = dataset("old", 300, SIZE, classes=1), dataset("new", 280, SIZE, classes=1)
    mount(rig, old | new, hot=300 * SIZE, warm=None)
    for seed in range(3):
        read(rig, old, shuffled(old, seed), every=100)
    misses = rig.tier("cold")["opens"]
    read(rig, new, shuffled(new), every=4)
    assert rig.tier("cold")["opens"] - misses < 0.7 * len(new)


@pytest.mark.parametrize("settings", [
    {"prefetch": False},
    {"sections": {"rule private": {"match": "d/**", "prefetch": False}}},
    {"sections": {"limits": {"daily_egress": 2 * SIZE}}},
], ids=["mount", "rule", "egress"])
def test_settings_stop_speculation_but_not_reads(rig, settings):
    tree = dataset("d", 100, SIZE, classes=1)
    mount(rig, tree, **settings)
    names = sorted(tree)[:10] + shuffled(sorted(tree)[10:])[:40]
    read(rig, tree, names)
    assert on_flash(rig) == set(names) and rig.tier("cold")["read_bytes"] == len(names) * SIZE


def test_a_rule_keeps_some_files_of_a_dataset_from_being_prefetched(rig):
    tree = {f"d/{n:03}.{'raw' if n % 4 == 3 else 'jpg'}": pattern(n, SIZE) for n in range(120)}
    images = {name for name in tree if name.endswith("jpg")}
    mount(rig, tree, sections={"rule raw": {"match": "**/*.raw", "prefetch": False}})
    read(rig, tree, sorted(images)[:8] + shuffled(sorted(images)[30:])[:50])
    assert on_flash(rig) == images


def test_files_may_change_under_it(rig):
    tree = dataset("d", 200, SIZE, classes=1)
    mount(rig, tree)
    names = sorted(tree)
    for number, name in enumerate(names[:150]):
        if name in tree:
            assert_same((rig / name).read_bytes(), tree[name], name)
        if number % 10 == 0:
            os.unlink(rig / names[number + 11])
            del tree[names[number + 11]]
            tree[names[number + 13]] = pattern(number, SIZE + 1)
            (rig / names[number + 13]).write_bytes(tree[names[number + 13]])
    read(rig, tree, tree, every=1000)
