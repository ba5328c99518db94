"""With default settings, a mount shows what others have done to the cold tier, and that costs little (I11).

The promises are about time, so these tests do let time pass. Where a bound is a minute, a shorter `refresh`
stands in for it, and tests/bench/cases_view.py has the real one.
"""

import contextlib
import errno
import os
import time
from pathlib import Path

import pytest

import ranks
from rig import NEVER
from support import (
    CHUNK, DIRECTORY, Repeating, assert_same, assert_tree, at_once, dataset, fails_with, opened, pattern,
    read_tree, run, wait_for, write_tree,
)
from users import ALICE

BY_NAME_S = 2
PAUSE_S = 3.1  # After this long without an open, the next is a new job's.


def mount_all(nodes, tree, **settings):
    nodes[0].cold.put(tree)
    at_once(lambda node: node.mount(backup_interval=0, **settings), nodes)
    for node in nodes:
        node.wait_scanned()
    return nodes


def requests_of(rig, work):
    before = rig.tier("cold")["requests"]
    work()
    return rig.tier("cold")["requests"] - before


def save(path, data):
    path.with_suffix(".tmp").write_bytes(data)
    path.with_suffix(".tmp").rename(path)


def remove_and_save(path, data):
    known = path.exists()
    path.unlink(missing_ok=True)
    with open(path, "xb" if known else "wb") as file:
        file.write(data)


def test_new_names_are_found_within_two_seconds(rig):
    mount_all([rig], {"set/old": b"old"})
    new = {"set/new": b"new", "other/train/a/f": b"f"}
    assert not any((rig / name).exists() for name in new)
    rig.cold.put(new)
    time.sleep(BY_NAME_S)
    assert {name: (rig / name).read_bytes() for name in new} == new
    assert_tree(read_tree(rig.mnt), new | {"set/old": b"old"})


@pytest.mark.once
def test_a_large_directory_is_asked_for_one_name(rig):
    mount_all([rig], {f"d/{n}": b"" for n in range(4100)} | {"d/f": b"old"})
    assert (rig / "d/f").read_bytes() == b"old"
    rig.umount()
    rig.cold.put({"d/f": b"new", "d/sub/g": b"g", "d/unasked": b""})
    rig.cold.remove("d/7")
    rig.mount()
    assert (rig / "d/f").read_bytes() == b"new" and (rig / "d/sub/g").read_bytes() == b"g"
    assert rig.peek()["files"] == 4102, "it was listed"
    assert not (rig / "d/7").exists()
    assert len(os.listdir(rig / "d")) == 4102


@pytest.mark.parametrize("away", ["unmounted", "idle", "restarted"])
def test_the_first_open_gives_the_new_bytes(rig, away):
    old = {"a/b/same": b"same", "a/b/f": b"old", "a/large": pattern("old", 2 * CHUNK), "a/gone": b"x"}
    mount_all([rig], old)
    rig.promote()
    read_tree(rig.mnt)
    if away == "unmounted":
        rig.umount()
    new = {"a/b/f": b"newer", "a/large": pattern("new", 2 * CHUNK)}
    rig.cold.put(new)
    rig.cold.remove("a/gone")
    {"unmounted": rig.mount, "idle": lambda: time.sleep(PAUSE_S), "restarted": rig.kill_worker}[away]()
    assert (rig / "a/b/same").read_bytes() == b"same" and rig.where("a/b/same")["tier"] == "hot"
    for name, data in new.items():
        assert_same((rig / name).read_bytes(), data)
    with fails_with(errno.ENOENT):
        (rig / "a/gone").read_bytes()


@pytest.mark.once
@pytest.mark.parametrize("command", ["promote", "pin"])
def test_a_command_finds_the_files_that_an_old_listing_lacks(rig, command):
    old, new = {"set/a/b/old": b"old", "set/a/gone": b"x"}, {"set/a/b/new": b"new", "set/a/c/new": b"new"}
    mount_all([rig], old)
    rig.umount()
    rig.cold.put(new)
    rig.cold.remove("set/a/gone")
    rig.mount()
    rig.tierfs(command, rig / "set")
    assert rig.tiers("set") == dict.fromkeys([*new, "set/a/b/old"], "hot")


@pytest.mark.s3_only
def test_promote_repeats_no_current_listing_and_waits_out_no_outage(rig, proxy):
    mount_all([rig], {"set/a/b/f": b"f"})
    proxy.inject("delay", match=r"max-keys=1000&\S*%2Fa%2F", delay_s=0)
    rig.promote("set")
    assert not proxy.counters()["faults"]
    rig.remount()
    proxy.inject("delay", match=r"max-keys=1000&\S*%2Fa%2F", delay_s=600)
    rig.promote("set")


@pytest.mark.s3_only
def test_a_name_that_is_gone_casts_doubt_on_its_neighbours(rig, proxy):
    proxy.inject("delay", match="max-keys=1000.*%2Fd%2F", delay_s=600)
    rig.mount({"d/1": b"", "d/2": b""}, options=["no_scan"])
    names = "d/1", "d/2"
    for name in names:
        (rig / name).stat()
        rig.cold.remove(name)
    wait_for(lambda: rig.peek()["view_age_s"] > PAUSE_S + 1, "the next open to be a new job's")
    for name in names:
        with fails_with(errno.ENOENT), opened(rig / name):
            pass


@pytest.mark.once
def test_a_file_that_another_job_holds_is_replaced_too(rig):
    mount_all([rig], {"f": b"old"})
    with opened(rig / "f") as fd:
        rig.cold.put({"f": b"new"})
        time.sleep(PAUSE_S)
        assert (rig / "f").read_bytes() == b"new"
        assert os.pread(fd, 10, 0) == b"old"


@pytest.mark.once
def test_stat_alone_is_current_after_an_idle_interval(rig):
    """Every name and attribute is in the kernel, and the job's paths are relative."""
    mount_all([rig], {"d/f": b"old", "d/gone": b""})
    read_tree(rig.mnt)
    rig.tierfs("policy", "set", rig.mnt, "mount.refresh=2s", "limits.refresh_rate=1")
    rig.remount()
    with opened(rig / "d") as d:
        assert [os.stat(name, dir_fd=d).st_size for name in ("f", "gone")] == [3, 0]
        rig.cold.put({"d/f": b"longer"})
        rig.cold.remove("d/gone")
        time.sleep(2)
        assert os.stat("f", dir_fd=d).st_size == 6 and not os.access("gone", os.F_OK, dir_fd=d)


CHECKPOINT_JOB = """
import os, sys, time
import torch, torch.distributed as dist, torch.distributed.checkpoint as dcp
from torch.distributed.tensor import DTensor, Shard, init_device_mesh

dist.init_process_group("gloo")
rank, mesh = dist.get_rank(), init_device_mesh("cpu", (2,))
path = os.path.join(sys.argv[1 + rank], "runs/ckpt")
whole = torch.arange(1 << 19, dtype=torch.float32)
dcp.save({"w": DTensor.from_local(whole.chunk(2)[rank].clone(), mesh, [Shard(0)])}, checkpoint_id=path)
time.sleep(6)
loaded = {"w": torch.zeros_like(whole)}
dcp.load(loaded, checkpoint_id=path)
assert torch.equal(loaded["w"], whole)
dist.destroy_process_group()
"""


@pytest.mark.s3_only
@pytest.mark.skipif(not ranks.PYTHON.exists(), reason=ranks.MISSING)
def test_torch_loads_a_checkpoint_that_two_nodes_saved(rig, make_nodes):
    rig.mount_defaults.clear()
    nodes = mount_all(make_nodes(ranks.RANKS), {"runs": DIRECTORY})
    (rig.root / "job.py").write_text(CHECKPOINT_JOB)
    run(*ranks.torchrun(rig.root / "job.py", *(node.mnt for node in nodes)), timeout=110)
    assert sorted(rig.cold.tree().keys() - {"runs", "runs/ckpt"}) == [
        f"runs/ckpt/{name}" for name in (".metadata", "__0_0.distcp", "__1_0.distcp")]


@pytest.mark.s3_only
def test_shards_from_two_nodes_load_six_seconds_later(rig, make_nodes):
    """As torch.distributed.checkpoint saves, twice to one place."""
    rig.mount_defaults.clear()
    nodes = mount_all(make_nodes(2), {"runs": DIRECTORY})
    for step in range(2):
        saved = {f"__{rank}_0.distcp": pattern((step, rank), CHUNK) for rank in range(2)}

        def save_shard(rank):
            (nodes[rank] / "runs/ckpt").mkdir(exist_ok=True)
            (nodes[rank] / "runs/ckpt/.metadata").exists()
            (nodes[rank] / f"runs/ckpt/__{rank}_0.distcp").write_bytes(saved[f"__{rank}_0.distcp"])

        at_once(save_shard, range(2))
        saved[".metadata"] = b"step %d" % step
        save(nodes[0] / "runs/ckpt/.metadata", saved[".metadata"])
        time.sleep(6)
        for node in nodes:
            assert_tree({name: (node / "runs/ckpt" / name).read_bytes() for name in reversed(saved)}, saved)
    assert [node.peek()["conflicts"] for node in nodes] == [0, 0]


@pytest.mark.parametrize("write", [save, Path.write_bytes, remove_and_save], ids=["rename", "in-place", "rm"])
def test_the_later_save_has_the_name(make_nodes, write):
    nodes = mount_all(make_nodes(2), {"run": DIRECTORY}, writeback_delay=NEVER)
    assert not any((node / "run/last.pt").exists() for node in nodes)
    for turn in range(12):
        write(nodes[turn % 2] / "run/last.pt", b"turn %d" % turn)
        nodes[turn % 2].flush()
        assert_tree(nodes[0].cold.tree(), {"run/last.pt": b"turn %d" % turn})


def test_a_rotation_keeps_the_other_nodes_save(make_nodes):
    nodes = mount_all(make_nodes(2), {"last.pt": b"0"}, writeback_delay=NEVER)
    for node in nodes:
        read_tree(node.mnt)
    for turn in range(1, 5):
        node, wanted = nodes[turn % 2], {"last.pt": b"%d" % turn, "before.pt": b"%d" % (turn - 1)}
        (node / "last.pt").rename(node / "before.pt")
        save(node / "last.pt", wanted["last.pt"])
        assert_tree(read_tree(node.mnt), wanted)
        node.flush()
        assert_tree(node.cold.tree(), wanted)


@pytest.mark.once
def test_a_rename_spares_a_file_that_is_new_in_a_sticky_directory(rig):
    mount_all([rig], {"tmp": DIRECTORY}, writeback_delay=NEVER)
    (rig / "tmp").chmod(0o1777)
    rig.flush()
    with contextlib.ExitStack() as undo:
        (rig / "tmp/mine").write_bytes(b"mine")
        os.chown(rig / "tmp/mine", ALICE, ALICE)
        assert not (rig / "tmp/last.pt").exists()
        time.sleep(0.1)
        rig.cold.put({"tmp/last.pt": b"theirs"})
        os.seteuid(ALICE)
        undo.callback(os.seteuid, 0)
        with fails_with(errno.EPERM):
            (rig / "tmp/mine").rename(rig / "tmp/last.pt")
    rig.flush()
    assert_tree(rig.cold.tree(), {"tmp/mine": b"mine", "tmp/last.pt": b"theirs"})


def test_appends_in_turn_lose_nothing(make_nodes):
    nodes = mount_all(make_nodes(2), {}, writeback_delay=NEVER)
    for turn in range(6):
        with open(nodes[turn % 2] / "log", "ab") as file:
            file.write(b"%d" % turn)
        nodes[turn % 2].flush()
    assert_tree(nodes[0].cold.tree(), {"log": b"012345"})


def test_equal_bytes_never_conflict(make_nodes):
    large = pattern("large", 9 * CHUNK)
    nodes = mount_all(make_nodes(2), {"changed": b"old", "unread": b"moved"}, writeback_delay=NEVER)
    same = {"config": b"same", "_SUCCESS": b"", "changed": b"new", "large": large}
    for n, node in enumerate(nodes):
        write_tree(node.mnt, same | {"differs": b"node %d" % n})
        (node / "link").symlink_to("config")
    (nodes[0] / "moved").write_bytes(b"moved")
    (nodes[1] / "unread").rename(nodes[1] / "moved")
    for node in nodes:
        node.flush()
    cold = nodes[0].cold.tree()
    [lost] = [name for name in cold if ".conflict-" in name]
    assert (cold.pop("differs"), cold.pop(lost), cold.pop("link").target) == (b"node 0", b"node 1", "config")
    assert_tree(cold, same | {"moved": b"moved"})
    for node in nodes:
        node.refresh()
        node.demote()
        assert_tree(read_tree(node.mnt), node.cold.tree())


@pytest.mark.once
def test_equal_bytes_do_not_conflict_on_a_shared_path(make_nodes):
    rule = {"rule all": {"match": "**", "consistency": "shared"}}
    nodes = mount_all(make_nodes(2), {}, sections=rule)
    with open(nodes[0] / "config", "wb") as one, open(nodes[1] / "config", "wb") as other:
        one.write(b"same")
        other.write(b"same")
    for node in nodes:
        node.flush()
    assert_tree(nodes[0].cold.tree(), {"config": b"same"})


@pytest.mark.parametrize("size", [0, 5, 3 * CHUNK + 5])
def test_an_open_handle_follows_a_log(make_nodes, size):
    """As TensorBoard does: it opens the file once, and reads on from where it was."""
    first = pattern("first", size)
    writer, reader = mount_all(make_nodes(2), {"run/events": first}, refresh="1s")
    whole = first
    with open(reader / "run/events", "rb", buffering=0) as file:
        assert_same(file.read(), first)
        if first:
            reader.wait_tier("run/events", "hot")
        for more in b"second", pattern("third", CHUNK + 1), b"fourth":
            with open(writer / "run/events", "ab") as log:
                log.write(more)
            whole += more
            wait_for(lambda: os.fstat(file.fileno()).st_size == len(whole), "the log to grow")
            assert_same(file.read(), more)
        assert os.fstat(file.fileno()).st_ino == (reader / "run/events").stat().st_ino

        writer.flush()
        writer.cold.put({"run/events": b"x" + whole})
        wait_for(lambda: (reader / "run/events").stat().st_size > len(whole), "the other file")
        assert_same(os.pread(file.fileno(), len(whole) + 1, 0), whole)
    assert_same((reader / "run/events").read_bytes(), b"x" + whole)


@pytest.mark.once
@pytest.mark.parametrize("size", [5, 3 * CHUNK + 5])
def test_a_log_that_gets_no_copy_is_followed_too(rig, size):
    log = pattern("log", size + 2 * CHUNK)
    mount_all([rig], {"log": log[:size]}, sections={"rule cold": {"match": "log", "never": "hot, warm"}})
    with open(rig / "log", "rb", buffering=0) as file:
        assert_same(file.read(), log[:size])
        for end in size + 1, len(log):
            rig.cold.put({"log": log[:end]})
            rig.refresh()
            assert_same(file.read(), log[size:end])
            size = end
        assert rig.where("log")["tier"] == "cold"
        rig.cold.put({"log": b"x" + log})
        rig.refresh()
        assert file.read() == b""


@pytest.mark.s3_only
def test_the_new_end_of_a_log_counts_as_memory(rig, proxy):
    mount_all([rig], {"log": b"one"})
    with opened(rig / "log"):
        rig.wait_tier("log", "hot")
        proxy.inject("delay", match=r"^GET \S*/log ", delay_s=600)
        rig.cold.put({"log": b"one" + bytes(20 * CHUNK)})
        rig.spawn(rig.binary, "refresh", rig.mnt)
        wait_for(lambda: rig.peek()["buffer_bytes"] >= 20 * CHUNK, "the memory to be counted", timeout=10)
        proxy.heal()


def test_a_followed_log_leaves_a_sound_copy(rig):
    mount_all([rig], {"log": b"one"})
    with opened(rig / "log") as fd:
        rig.wait_tier("log", "hot")
        rig.cold.put({"log": b"one" + pattern("two", 2 * CHUNK)})
        assert "1 changed" in rig.refresh().stderr
        assert_same(os.pread(fd, 3 * CHUNK, 0), rig.cold.read("log"))
    rig.remount()
    assert rig.where("log")["tier"] == "hot" and rig.flash("used_bytes") > 2 * CHUNK
    rig.tierfs("scrub", rig.mnt)
    rig.tierfs("fsck", rig.mnt)


def test_a_renamed_directory_takes_other_nodes_files_along(make_nodes):
    one, other = mount_all(make_nodes(2), {"saving/a/changed": b"old", "saving/removed": b""})
    read_tree(one.mnt)
    theirs = {"shard": b"shard", "a/changed": b"new", "b/c/new": b"new"}
    write_tree(other / "saving", theirs)
    (other / "saving/removed").unlink()
    other.flush()
    (one / "saving").rename(one / "done")
    assert_tree(read_tree(one / "done"), theirs)
    one.flush()
    assert_tree(one.cold.tree(), {f"done/{name}": data for name, data in theirs.items()})


@pytest.mark.parametrize("flushed", [[], ["saving"]], ids=["neither", "the top"])
def test_a_directory_that_both_made_is_renamed_before_this_node_flushes(make_nodes, flushed):
    one, other = mount_all(make_nodes(2), {}, writeback_delay=NEVER)
    for name in flushed:
        (one / name).mkdir()
        one.flush()
    ours, theirs = {"0": b"0", "model/0": b"0", "own/0": b"0"}, {"1": b"1", "model/1": b"1"}
    write_tree(one / "saving", ours)
    write_tree(other / "saving", theirs)
    other.flush()
    (one / "saving").rename(one / "done")
    assert_tree(read_tree(one / "done"), ours | theirs)
    one.flush()
    assert_tree(one.cold.tree(), {f"done/{name}": data for name, data in (ours | theirs).items()})


def test_a_new_directory_takes_nothing_from_one_that_had_its_name(rig):
    rig.mount({"a/sub/f": b"f"}, scan=False, writeback_delay=NEVER)
    (rig / "a").rename(rig / "b")
    write_tree(rig.mnt, {"a/sub/g": b"g"})
    (rig / "a/sub").rename(rig / "c")
    rig.flush()
    for tree in rig.cold.tree(), read_tree(rig.mnt):
        assert_tree(tree, {"a": DIRECTORY, "b/sub/f": b"f", "c/g": b"g"})


@pytest.mark.once
def test_a_job_can_enter_a_directory_that_it_waited_for(rig):
    mount_all([rig], {"d": DIRECTORY})
    script = 'until cd "$0" 2>&-; do sleep .05; done; sleep .2; env pwd -P'
    waiting = rig.spawn("sh", "-ec", script, rig / "d/new")
    rig.cold.put({"d/new/f": b""})
    assert waiting.wait(30) == 0


@pytest.mark.s3_only
def test_probes_and_creates_cost_no_request_each(rig):
    files = dataset("set", 600, 1, classes=30)
    mount_all([rig], files | {"runs/old": b""}, writeback_delay=NEVER)
    rig.promote()

    def epoch():
        for name in files:
            assert not (rig / f"{name}.json").exists()
            (rig / name).read_bytes()

    def create():
        for n in range(300):
            save(rig / f"runs/{n}.pt", b"")

    # Any epoch may begin with 8 checks of directories that have been quiet.
    for work, allowed in (epoch, 30), (create, 30), (epoch, 8 + 2):
        began = time.monotonic()
        assert requests_of(rig, work) <= allowed + 2 * (time.monotonic() - began)

    # Neither has used up what another job needs.
    assert not (rig / "runs/done").exists()
    rig.cold.put({"runs/done": b""})
    wait_until = time.monotonic() + BY_NAME_S
    while time.monotonic() < wait_until:
        epoch()
    assert (rig / "runs/done").exists()


@pytest.mark.once
def test_a_name_that_a_loader_probed_for_is_still_found(rig):
    mount_all([rig], {"set/f": b""})
    assert not any((rig / f"set/{n}.json").exists() for n in range(100))
    rig.cold.put({"set/0.json": b"", "set/99.json": b""})
    time.sleep(BY_NAME_S)
    assert (rig / "set/99.json").exists() and (rig / "set/0.json").exists()


@pytest.mark.s3_only
def test_an_idle_mount_and_a_version_ask_nothing(rig):
    mount_all([rig], {"set/a/f": b"f"})
    rig.tierfs("dataset", "create", rig / "set", "v1")
    read_tree(rig / "set@v1")
    assert not any((rig / f"set/a/{n}.json").exists() for n in range(100))
    time.sleep(BY_NAME_S + 0.5)

    def read_version():
        until = time.monotonic() + 2.5
        while time.monotonic() < until:
            assert (rig / "set@v1/a/f").read_bytes() == b"f" and not (rig / "set@v1/a/absent").exists()

    assert requests_of(rig, lambda: time.sleep(2.5)) == 0
    assert requests_of(rig, read_version) == 0


@pytest.mark.s3_only
def test_a_job_that_starts_has_its_tree_listed_in_parallel(rig, proxy):
    files = dataset("set", 200, 1, classes=200)
    mount_all([rig], files | dataset("other", 50, 1, classes=50))
    rig.promote("set")
    rig.umount()
    changed = {name: b"new" for name in list(files)[::20]}
    rig.mount(changed)
    proxy.set(latency_s=0.1)
    proxy.counters(reset=True)
    assert {name: (rig / name).read_bytes() for name in files} == files | changed
    assert proxy.counters()["most_at_once"] >= 8 and proxy.counters()["LIST"] <= 215
    assert rig.peek()["cold_wait"]["waits"] < len(files), "each directory was waited for"
    status = rig.status()
    assert status["view_age_s"] < status["view_bound_s"] and status["view_bound_s"] > 200
    assert "listings in use are up to" in rig.tierfs("status", rig.mnt).stdout


@pytest.mark.once
def test_large_directories_are_listed_a_few_at_a_time(rig):
    """A listing holds a thread between its pages. With many begun and none ended, a rename found none."""
    folders = [f"set/c{n}" for n in range(8)]
    rig.cold.put(dict.fromkeys(folders, DIRECTORY) | {"f": b""})
    for folder in folders:
        for n in range(1001):
            os.link(rig.cold.path / "f", f"{rig.cold.path}/{folder}/{n}")
    mount_all([rig], {}, sections={"limits": {"refresh_rate": 50}})

    def step():
        for folder in folders:
            assert not any((rig / f"{folder}/{n}.json").exists() for n in range(50))
            (rig / folder / "0").read_bytes()
        time.sleep(0.1)

    def threads():
        tasks = Path(f"/proc/{rig.peek()['pid']}/task")
        return [path.read_text() for path in tasks.glob("*/comm")].count("consistency\n")

    step()
    rig.cold.put({f"{folder}/new": b"" for folder in folders})
    before = rig.peek()["files"]
    with Repeating(step):
        wait_for(lambda: rig.peek()["files"] == before + len(folders), "a round of listings")
    assert threads() <= 5


@pytest.mark.s3_only
def test_a_slow_server_is_not_taken_for_a_silent_one(rig, proxy):
    mount_all([rig], {"a/f": b"", "b/f": b""})
    time.sleep(1)
    for folder, latency_s in ("a", 0.6), ("b", 1.2):
        assert (rig / folder / "f").exists()
        rig.cold.put({f"{folder}/new": b""})
        proxy.set(latency_s=latency_s)
        assert (rig / folder / "new").exists()


@pytest.mark.s3_only
@pytest.mark.parametrize("fault", ["refused", "delay", "503"])
def test_an_outage_holds_up_no_known_name(rig, proxy, fault):
    files = dataset("set", 40, 1, classes=40)
    mount_all([rig], files, writeback_delay=NEVER)
    rig.promote()
    read_tree(rig.mnt)
    rig.remount()
    rig.wait_scanned()
    proxy.set(outage=True) if fault == "refused" else proxy.inject(fault, delay_s=8)
    began = time.monotonic()
    assert_tree(read_tree(rig.mnt), files)
    assert not (rig / "set/absent").exists()
    save(rig / "set/new", b"new")
    (rig / "set/c0").rename(rig / "set/moved")
    assert time.monotonic() - began < 5 and rig.peek()["cold_wait"]["waits"] <= 1

    rig.cold.put({"set/c1/00001": b"changed"})
    proxy.heal()
    wait_for(lambda: (rig / "set/c1/00001").read_bytes() == b"changed", "the view to catch up")


@pytest.mark.once
def test_refresh_takes_a_path_that_is_not_known(rig):
    mount_all([rig], {"a/f": b"", "b/f": b""}, refresh="never")
    assert not (rig / "a/new").exists()
    rig.cold.put({"a/new/deep/f": b"f", "b/new": b""})
    assert not (rig / "a/new").exists()
    rig.refresh("a/new/deep")
    assert (rig / "a/new/deep/f").read_bytes() == b"f" and not (rig / "b/new").exists()
    assert "No such file" in rig.refresh("a/typo/f", expect=1).stderr


@pytest.mark.s3_only
def test_a_prefix_with_nothing_in_it_gets_a_message(rig):
    rig.cold.put({"f": b""})
    right = rig.cold.address
    for rig.cold.address, warned in (right + "x", True), (right, False):
        message = run(rig.binary, *rig.mount_arguments(), env=rig.environment).stderr
        assert (f"{rig.cold.address}" in message and "check the prefix" in message) == warned
        rig.umount()
        rig.wipe("hot", "warm")
