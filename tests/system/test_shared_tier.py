"""Nodes fetch from the cold tier once between them, and lose nothing when the shared tier fails."""

import itertools
import os
import random
import shutil
import struct
import time

import pytest

import s3_servers
from cold import DirectoryCold, S3Cold
from rig import paused
from s3_proxy import error_reply, s3_proxy
from support import (
    CHUNK, KIB, MIB, assert_same, assert_tree, at_once, dataset, pattern, read_range, read_tree, wait_for,
    write_tree,
)

FILES = dataset("d/small", 120, 110 * KIB) | dataset("d/large", 3, 9 * CHUNK + 7)
FEW = dataset("d", 12, 50 * KIB) | {"d/large": pattern("large", 3 * CHUNK + 1), "d/empty": b""}
PATIENT = "30s"  # So that a busy machine is not taken for a slow tier.


def in_shard_order(names):
    return sorted(names, key=lambda name: (os.path.dirname(name) + "/", os.path.basename(name)))


def size(files):
    return sum(map(len, files.values()))


class Shared:
    """A directory, or a bucket on a server of its own."""

    def __init__(self, rig, server=None):
        self.server = server
        self.store = S3Cold(server) if server else DirectoryCold(rig.root / "shared")
        self.settings = {"path": self.store.address, "capacity": "1G", "timeout": PATIENT}
        if server:
            self.settings |= {"endpoint": server.endpoint, "profile": "cluster"}

    def mount(self, node, **settings):
        if self.server:
            keys = node.root / "credentials"
            keys.write_text(f"[cluster]\naws_access_key_id = {self.server.access_key}\n"
                            f"aws_secret_access_key = {self.server.secret_key}\n")
            node.environment["AWS_SHARED_CREDENTIALS_FILE"] = str(keys)
        node.mount(sections={"shared": self.settings}, **settings)

    def chunks(self):
        if self.server:
            return [key for key in self.store.keys() if key.startswith(".tierfs/shared-1/")]
        paths = self.store.path.glob(".tierfs/shared-1/*/*")
        return [str(path.relative_to(self.store.path)) for path in paths]

    def used_bytes(self):
        return sum(len(self.store.read(name) or b"") for name in self.chunks())


@pytest.fixture(scope="module")
def second_server(cold_s3_server):
    with s3_servers.s3_server() as server:
        yield server


@pytest.fixture
def shared(rig, request):
    """Of the same kind as the cold tier."""
    return Shared(rig, request.getfixturevalue("second_server") if isinstance(rig.cold, S3Cold) else None)


def mount_all(nodes, shared, files, **settings):
    nodes[0].cold.put(files)
    at_once(lambda node: shared.mount(node, **settings), nodes)
    return nodes


def read_all(node, files, seed=None):
    names = sorted(files)
    if seed is not None:
        random.Random(seed).shuffle(names)
    for name in names:
        assert_same((node / name).read_bytes(), files[name], name)


def cold_bytes(node):
    return node.tier("cold")["read_bytes"]


def figure(node, name):
    return node.peek()["shared"].get(name)


def fill(node, files):
    read_all(node, files)
    wait_for(lambda: figure(node, "written_bytes") == size(files), "the chunks to be stored")


@pytest.mark.s3_only
@pytest.mark.parametrize("order", ["shuffled", "in step"])
def test_four_nodes_fetch_a_dataset_once(make_nodes, proxy, shared, order):
    proxy.set(latency_s=0.02)
    nodes = mount_all(make_nodes(4), shared, FILES)
    at_once(lambda n: read_all(nodes[n], FILES, n if order == "shuffled" else None), range(4))
    fetched = proxy.counters()["bytes_down"]
    print(f"fetched {fetched / size(FILES):.3f} of the dataset")
    assert size(FILES) <= fetched <= 1.2 * size(FILES)
    assert sum(figure(node, "read_bytes") for node in nodes) >= 2.8 * size(FILES)


@pytest.mark.once
def test_a_directory_works_in_local_only_mode(make_nodes, shared):
    nodes = mount_all(make_nodes(4), shared, FILES, local_only=True)
    at_once(lambda node: read_all(node, FILES), nodes)
    assert size(FILES) <= sum(map(cold_bytes, nodes)) <= 1.2 * size(FILES)
    assert "healthy" in nodes[0].tierfs("status", nodes[0].mnt).stdout.split("Shared")[1]
    assert not any((shared.store.path / name).stat().st_mode & 0o077 for name in shared.chunks())


@pytest.mark.s3_only
def test_the_server_stops_in_the_middle_of_an_epoch(rig, make_nodes):
    with s3_servers.s3_server() as server:
        shared = Shared(rig, server)
        shared.settings["timeout"] = "2s"
        nodes = mount_all(make_nodes(4), shared, FILES)
        opens = itertools.count()

        def read(n):
            for name in random.Random(n).sample(sorted(FILES), len(FILES)):
                if next(opens) == 2 * len(FILES):
                    server.stop()
                assert_same((nodes[n] / name).read_bytes(), FILES[name], name)

        at_once(read, range(4))
    assert sum(figure(node, "hits") for node in nodes)
    assert not all(figure(node, "healthy") for node in nodes)
    assert all(node.tier("cold")["healthy"] for node in nodes)


@pytest.mark.s3_only
def test_a_hung_server_is_passed_by_and_then_used_again(make_nodes, shared):
    first, second = make_nodes(2)
    mount_all([first], shared, FEW)
    fill(first, FEW)
    shared.settings["timeout"] = "1s"
    shared.mount(second)
    with paused(shared.server.processes[-1].pid):
        read_all(second, FEW)
        assert "took over 1s" in figure(second, "error")
    assert cold_bytes(second) == size(FEW)

    def used_again():
        second.wait_closed()
        second.demote()
        read_all(second, FEW)
        return figure(second, "hits") and figure(second, "healthy")
    wait_for(used_again, "the shared tier to be used again", 60)


@pytest.mark.once
def test_a_missing_directory_is_passed_by_and_never_made(rig, shared):
    shutil.rmtree(shared.store.path)
    mount_all([rig], shared, FEW)
    read_all(rig, FEW)
    assert "the shared directory" in figure(rig, "error") and not shared.store.path.exists()
    assert "shared tier" in rig.promote("d", to="shared", expect=1).stderr
    shared.store.path.mkdir()
    wait_for(lambda: figure(rig, "healthy"), "the directory to be found")
    rig.promote("d", to="shared")
    assert len(shared.chunks()) == 16


@pytest.mark.s3_only
@pytest.mark.no_prefetch
def test_a_tier_that_refuses_writes_still_serves_reads(rig, make_nodes, shared):
    first, second = make_nodes(2)
    mount_all([first], shared, FEW | {"other": b"other"})
    fill(first, FEW)
    guard = rig.undo.enter_context(s3_proxy(shared.server.endpoint))
    guard.inject(error_reply(403, "AccessDenied"), "^PUT")
    shared.settings["endpoint"] = guard.endpoint
    shared.mount(second)
    read_all(second, {"other": b"other"})
    read_all(second, FEW)
    assert cold_bytes(second) == len(b"other") and not figure(second, "healthy")


@pytest.mark.no_prefetch
def test_damage_is_never_served_and_is_mended(make_nodes, shared):
    first, second, third = mount_all(make_nodes(3), shared, FEW)
    fill(first, FEW)
    names = sorted(shared.chunks(), key=lambda name: len(shared.store.read(name)))[1:]
    held = [shared.store.read(name) for name in names]
    shared.store.put({
        names[0]: held[1], names[1]: held[1][:-1], names[2]: b"", names[3]: held[3] + b"more",
        names[-1]: bytes([held[-1][0] ^ 1]) + held[-1][1:],
    })
    read_all(second, FEW)
    assert figure(second, "damaged") == 5 and cold_bytes(second) == 4 * 50 * KIB + CHUNK
    wait_for(lambda: figure(second, "written_bytes") == cold_bytes(second), "the chunks to be replaced")
    read_all(third, FEW)
    assert cold_bytes(third) == 0


@pytest.mark.parametrize("age_s", [3600, 4, -3600])
@pytest.mark.once
def test_the_claim_of_a_dead_node_is_taken_over(make_nodes, shared, age_s):
    files = {"f": b"bytes"}
    first, second = mount_all(make_nodes(2), shared, files)
    fill(first, files)
    shared.store.put({shared.chunks()[0]: struct.pack("<QQ", time.time_ns() - age_s * 10**9, 0)})
    fill(second, files)
    assert figure(second, "damaged") == 0


def test_a_new_version_is_not_mistaken_for_the_old(make_nodes, shared):
    first, second = mount_all(make_nodes(2), shared, {"f": b"old"})
    fill(first, {"f": b"old"})
    first.cold.put({"f": b"new"})
    second.refresh()
    read_all(second, {"f": b"new"})


@pytest.mark.once
def test_a_footer_costs_one_chunk(rig, shared):
    mount_all([rig], shared, {"f": pattern("f", 20 * CHUNK)})
    assert_same(read_range(rig / "f", 20 * CHUNK - 100, 100), pattern("f", 20 * CHUNK)[-100:])
    assert cold_bytes(rig) == CHUNK


@pytest.mark.no_prefetch
def test_nodes_keep_to_the_capacity_together(make_nodes, shared):
    files = dataset("d", 160, 300 * KIB)
    shared.settings["capacity"] = "16M"
    shared.store.put({"foreign": b"kept", ".tierfs/shared-1/00/notes": b"kept"})
    nodes = mount_all(make_nodes(2), shared, files)
    parts = [dict(sorted(files.items())[n::2]) for n in range(2)]
    at_once(lambda n: fill(nodes[n], parts[n]), range(2))
    wait_for(lambda: shared.used_bytes() <= 16 * MIB, "the tier to be trimmed")
    assert shared.used_bytes() > 8 * MIB
    assert shared.store.read("foreign") == shared.store.read(".tierfs/shared-1/00/notes") == b"kept"
    assert "sure to keep only" in nodes[0].promote("d", to="shared", expect=1).stderr


def test_nodes_stage_their_shards_for_everyone(make_nodes, shared):
    *stagers, reader = mount_all(make_nodes(4), shared, FILES)
    plan = reader.tierfs("promote", "-n", "--to=shared", "--shard=2/3", reader / "d").stdout
    assert "would move 41 files" in plan
    assert not shared.chunks()

    def stage(n):
        stagers[n].tierfs("promote", "--to=shared", f"--shard={n}/3", stagers[n] / "d")

    at_once(stage, range(3))
    assert [cold_bytes(node) for node in stagers] == [size(FILES) // 3] * 3
    assert not any(node.flash("files") for node in stagers)
    read_all(reader, FILES)
    assert cold_bytes(reader) == 0


@pytest.mark.once
def test_a_version_is_staged_by_shard(make_nodes, shared):
    first, second = mount_all(make_nodes(2), shared, FEW)
    first.tierfs("dataset", "create", first / "d", "v1")
    names = in_shard_order(name.replace("d/", "d@v1/") for name in FEW)

    def on_flash():
        return in_shard_order(name for name, tier in second.tiers("d@v1").items() if tier != "cold")

    first.tierfs("dataset", "request", "--to", "shared", first / "d@v1")
    assert len(shared.chunks()) == 16 and not first.flash("files")
    second.tierfs("dataset", "request", "--shard", "1/3", second / "d@v1")
    assert on_flash() == names[1::3]
    second.remount()
    second.tierfs("dataset", "request", "--shard", "2/3", second / "d@v1")
    assert on_flash() == in_shard_order(names[1::3] + names[2::3])
    second.tierfs("dataset", "request", second / "d@v1")
    assert on_flash() == names and cold_bytes(second) == 0


@pytest.mark.once
def test_a_shard_is_every_nth_file_by_name(rig):
    rig.mount(FEW)
    write_tree(rig.mnt, {"d/a": b"made last, and first by name"})
    rig.demote()
    rig.tierfs("promote", "--shard", "0/4", rig / "d")
    hot = [name for name, tier in rig.tiers().items() if tier == "hot"]
    assert in_shard_order(hot) == in_shard_order([*FEW, "d/a"])[::4]
    for wrong in "4/4", "1", "1/0", "-1/4", "a/b", "1/2/3", "":
        assert "--shard takes" in rig.tierfs("promote", f"--shard={wrong}", rig / "d", expect=2).stderr
    assert "no shared tier" in rig.promote("d", to="shared", expect=1).stderr
    assert_tree(read_tree(rig.mnt), FEW | {"d/a": b"made last, and first by name"})


@pytest.mark.once
@pytest.mark.parametrize("keys, mount_keys, words", [
    ({"path": os.devnull}, {}, "no capacity"),
    ({"capacity": "1G"}, {}, "has no path"),
    ({"path": os.devnull, "capacity": "1G", "region": "here"}, {}, "only for S3"),
    ({"path": "s3://b", "capacity": "1G", "endpoint": "http://127.0.0.1:9"}, {"local_only": 1}, "local-only"),
])
def test_refusals_name_the_line(rig, keys, mount_keys, words):
    message = rig.refused_mount(sections={"shared": keys}, **mount_keys)
    assert words in message and "tierfs.ini:" in message
