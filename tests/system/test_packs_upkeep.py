"""Packs under crashes, repairs and moves, and between nodes."""

import ctypes
import os
import shutil
import signal
import struct

import pytest

from cuts import need_crash_points
from packs import PART, join_parts, mounted_by_hand, need_erofs, show, stored
from permissions import ACCESS, ALICE, BOB, DEFAULT, acl, attributes_below, may_open
from rig import is_stopped
from support import MIB, REPOSITORY, assert_tree, pattern, read_tree, run, wait_for, write_tree
from test_packs import flip_byte, packed
from test_recover import lose_index, recover
from test_relocate import copy_to_directory, relocate
from test_shared_tier import Shared
from test_versions import FILES, freeze, under

pytestmark = pytest.mark.once


@pytest.mark.parametrize("point", ["pack.part_stored", "pack.published"])
def test_packing_survives_a_worker_that_dies(rig, point):
    need_crash_points()
    passed = rig.root / "passed"
    points = run("grep", "-rhoP", r'CRASH_POINT\("\K[^"]+', REPOSITORY / "tiering", REPOSITORY / "fs").stdout
    write_tree(passed, dict.fromkeys(set(points.split()) - {point}, b""))
    rig.environment["TIERFS_CRASH_ONCE"] = str(passed)
    rig.mount(under("d", FILES))
    freeze(rig)
    worker = rig.peek()["pid"]
    packing = rig.spawn(rig.binary, "dataset", "pack", rig / "d@v1")
    wait_for(lambda: is_stopped(worker), point)
    assert len(stored(rig, "catalog")) == 1 + (point == "pack.published")
    rig.expected_restarts += 1
    os.kill(worker, signal.SIGKILL)
    assert packing.wait() == 0
    rig.cold.remove("d")
    assert_tree(read_tree(rig / "d@v1"), FILES)


def test_scrub_mends_the_copy_of_an_image_and_leaves_a_damaged_pack_alone(rig):
    packed(rig)
    rig.promote("d@v1")
    copy, = rig.copies("hot")
    good = copy.read_bytes()
    copy.write_bytes(good[:MIB] + b"damage" + good[MIB + 6:])
    assert "rewritten from the cold tier" in rig.tierfs("scrub", rig.mnt, expect=None).stdout
    assert_tree(read_tree(rig / "d@v1"), FILES)
    flip_byte(rig, stored(rig, "packs")[0], MIB)
    copy.write_bytes(b"damage" + good[6:])
    assert "it is kept" in rig.tierfs("scrub", rig.mnt, expect=1).stdout
    assert not rig.peek()["unflushed_files"]
    rig.tierfs("fsck", rig.mnt)


def test_a_pack_outlives_a_move_of_the_cold_tier_and_a_lost_index(rig):
    packed(rig)
    shutil.rmtree(rig / "d")
    rig.flush()
    rig.tierfs("dataset", "request", rig / "d@v1")
    rig.umount()
    shutil.rmtree(copy_to_directory(rig).path)
    part, = stored(rig, "packs")
    flip_byte(rig, part, MIB)
    refused = relocate(rig, expect=1)
    assert "this part of a pack" in refused.stdout + refused.stderr
    flip_byte(rig, part, MIB)
    relocate(rig)
    rig.mount()
    assert show(rig)["requests"] and not show(rig)["cold_bytes"]
    assert_tree(read_tree(rig / "d@v1"), FILES)
    rig.umount()
    lose_index(rig)
    recover(rig)
    rig.mount()
    assert_tree(read_tree(rig / "d@v1"), FILES)
    rig.tierfs("fsck", rig.mnt)


def test_nodes_stage_shards_of_a_pack_in_the_shared_tier(rig, make_nodes):
    tree = {"large": pattern("large", PART + 3 * MIB), "small": b"small"}
    image_bytes = packed(rig, tree) and show(rig)["pack_bytes"]
    shared, nodes = Shared(rig), make_nodes(4)[1:]
    for node in nodes:
        shared.mount(node)
    for number, node in enumerate(nodes[:2]):
        node.tierfs("dataset", "request", "--to", "shared", "--shard", f"{number}/2", node / "d@v1")
        assert image_bytes / 3 < node.tier("cold")["read_bytes"] < image_bytes * 2 / 3
    assert_tree(read_tree(nodes[2] / "d@v1"), tree)
    assert not nodes[2].tier("cold")["read_bytes"]


def forge(chunk, old, new):
    """Changes a chunk of the shared tier, and gives it the checksum that the tier expects."""
    class Sum(ctypes.Structure):
        _fields_ = [("low", ctypes.c_uint64), ("high", ctypes.c_uint64)]

    xxhash = ctypes.CDLL("libxxhash.so.0")
    xxhash.XXH3_64bits.restype, xxhash.XXH3_128bits_withSeed.restype = ctypes.c_uint64, Sum
    data, name = chunk.read_bytes()[:-16].replace(old, new), chunk.name.encode()
    seed = xxhash.XXH3_64bits(name, ctypes.c_size_t(len(name)))
    made = xxhash.XXH3_128bits_withSeed(data, ctypes.c_size_t(len(data)), ctypes.c_uint64(seed))
    chunk.write_bytes(data + struct.pack(">QQ", made.high, made.low))
    return new in data


def test_the_shared_tier_cannot_change_what_the_kernel_is_given(rig, make_nodes):
    need_erofs()
    tree = {"a-name": bytes(2 * MIB), "b": b"the right bytes"}
    packed(rig, tree)
    shared, (_, first, second) = Shared(rig), make_nodes(3)
    shared.mount(first)
    first.tierfs("dataset", "request", "--to", "shared", first / "d@v1")
    for change in (b"a-name", b"a-fake"), (b"the right", b"the wrong"):
        assert sum(forge(shared.store.path / name, *change) for name in shared.chunks()) == 1
    shared.mount(second)
    second.tierfs("dataset", "request", second / "d@v1")
    assert show(second)["served_by"] == "kernel"
    assert_tree(read_tree(second / "d@v1"), tree)
    counts = second.peek()["shared"]
    assert counts["hits"] and not counts["damaged"]


def test_acls_are_in_the_image(rig):
    rig.mount(under("d", FILES))
    for name in "", "a", "sub", "sub/deep", "hollow":
        os.setxattr(rig / "d" / name, ACCESS, acl(f"u::rwx,u:{ALICE}:r-x,g::---,m::r-x,o::---"))
    os.setxattr(rig / "d/big", ACCESS, acl(f"u::rw-,u:{ALICE}:---,g::r--,m::r--,o::r--"))
    os.setxattr(rig / "d/sub", DEFAULT, acl(f"u::rwx,u:{BOB}:r-x,g::---,m::r-x,o::---"))
    freeze(rig, "d", "v1", "--pack")
    rig.tierfs("dataset", "request", rig / "d@v1")
    with mounted_by_hand(rig, join_parts(rig)) as point:
        for root in point, rig / "d@v1", rig / "d@v1+fuse":
            assert attributes_below(root) == attributes_below(rig / "d")
            assert_tree(read_tree(root), FILES)
            assert may_open(ALICE, root / "sub/deep/../../a") and not may_open(ALICE, root / "big")
            assert not may_open(BOB, root / "empty")
