"""The current build opens whole everything that the release stored."""

import contextlib
import fcntl
import mmap
import os
import shutil
import struct
import time

import pytest

import release
from cold import DirectoryCold
from rig import BINARY, NEVER, Rig
from support import (
    CHUNK, KIB, Link, Repeating, assert_same, assert_tree, dataset, opened, pattern, read_tree, run, wait_for,
    write_synced, write_tree,
)
from upgrade_state import COLD, ODD, State, ask, attributes, below, files, policy

pytestmark = [release.needed, pytest.mark.timeout(300)]


@pytest.fixture
def old(rig):
    """The rig, with the release installed."""
    release.install(rig, release.PROGRAM)
    return rig


def recover(rig, *flags):
    rig.tierfs("recover", *rig.mount_arguments(flags=flags)[1:])


@pytest.mark.parametrize("upgrade", [release.upgrade_by_remount, release.upgrade_by_restart,
                                     release.upgrade_after_a_crash], ids=["remount", "restart", "crash"])
def test_everything_that_the_release_stored_is_there(old, upgrade):
    state = State(old)
    state.store_everything()
    with state.holding_files() if upgrade is release.upgrade_by_restart else contextlib.nullcontext():
        upgrade(old)
        state.check_index()
        state.check_copies()
        state.check_shared_tier()
    state.check_bytes()
    state.check_writeback()

    # After a restart, the kernel has been answering for the names and attributes that it had cached.
    old.remount()
    for name, before in state.attributes.items():
        assert attributes(old / name) == before, name
    state.check_bytes()
    old.tierfs("dataset", "release", "--id", "job-7", old / "set@v1")
    assert ask(old, "dataset", "delete", old / "set@v1")[0]["freed_files"] == 3
    del state.frozen["set@v1"]
    old.demote("set@v2")
    state.check_bytes()


@pytest.mark.once
def test_it_is_there_too_in_a_copy_of_the_cold_directory(old):
    state = State(old)
    state.store_everything()
    release.install(old, BINARY)
    old.umount()
    run("cp", "-a", old.cold.path.rename(old.root / "original"), old.cold.path)
    old.mount()
    state.check_index()
    state.check_copies()
    state.check_bytes()
    state.check_writeback()


@pytest.mark.once
def test_a_partial_copy_of_the_release_grows_moves_and_leaves(old):
    data = pattern("tokens", 20 * CHUNK)

    def load(*chunks):
        """In turn: a chunk that is being stored counts twice, and could keep the next off hot."""
        for chunk in chunks:
            goal = old.where("f")["local_bytes"] + CHUNK
            with opened(old / "f") as fd:
                assert os.pread(fd, 9, chunk * CHUNK + 9000) == data[chunk * CHUNK + 9000:][:9]
                wait_for(lambda: old.where("f")["local_bytes"] == goal, "the chunk to be stored")
            wait_for(lambda: not old.peek()["buffer_bytes"], "its fetch to end")

    old.mount({"f": data}, hot=4 * CHUNK, warm=None)
    load(3, 9)
    release.install(old, BINARY)
    old.remount(warm=8 * CHUNK)
    load(12, 15, 18)
    assert (old.where("f")["hot_bytes"], old.where("f")["warm_bytes"]) == (4 * CHUNK, CHUNK)
    assert ask(old, "scrub", old.mnt) == []
    old.demote("f", to="warm")
    assert old.where("f")["warm_bytes"] == 5 * CHUNK
    assert ask(old, "scrub", old.mnt) == []
    assert_same((old / "f").read_bytes(), data)
    old.demote("f")
    assert old.flash("used_bytes") == 0


def test_open_files_carry_on_across_the_upgrade(old):
    tree = files("unread", "local", "mapped", "unlinked", "appended", "busy", "set/held", size=3 * CHUNK)
    names = {f"{n:0200}" for n in range(200)}
    planned = dataset("planned", 8, 8 * KIB, classes=8)
    old.mount(tree | planned | {f"d/{name}": b"" for name in names}, writeback_delay=NEVER)
    old.promote("local")
    old.tierfs("dataset", "create", old / "set", "v1")
    order, saved = sorted(planned, reverse=True), []

    def save_a_checkpoint():
        data = pattern(len(saved), 20 * KIB)
        write_synced(old / "checkpoint.part", data)
        (old / "checkpoint.part").rename(old / "checkpoint")
        assert_same((old / "checkpoint").read_bytes(), data)
        saved.append(data)

    with contextlib.ExitStack() as stack:
        def hold(name, flags=os.O_RDONLY):
            return stack.enter_context(opened(old / name, flags))

        readers = {name: hold(name) for name in ("unread", "local", "unlinked")}
        readers["set/held"] = hold("set@v1/held")
        new, nameless = hold("new", os.O_RDWR | os.O_CREAT), hold("nameless", os.O_RDWR | os.O_CREAT)
        appended, plan = hold("appended", os.O_WRONLY | os.O_APPEND), hold(".tierfs-plan", os.O_WRONLY)
        mapping = stack.enter_context(mmap.mmap(hold("mapped", os.O_RDWR), 0))
        listing = stack.enter_context(os.scandir(old / "d"))
        listed = [next(listing).name]
        for fd in new, nameless, appended:
            os.write(fd, b"before ")
        mapping[:1] = b"<"
        fcntl.flock(new, fcntl.LOCK_EX)
        for name in "unlinked", "nameless":
            (old / name).unlink()
        os.write(plan, "".join(f"{name}\n" for name in order[:4]).encode())
        wait_for(lambda: old.peek()["plans"]["active"] == 1, "the plan to begin")

        with Repeating(save_a_checkpoint) as writer, \
                Repeating(lambda: assert_same((old / "busy").read_bytes(), tree["busy"])) as reader:
            writer.wait_rounds(2)
            release.upgrade_by_restart(old)
            writer.wait_rounds(2)
            reader.wait_rounds(2)

        for fd in new, nameless, appended:
            os.write(fd, b"after")
        mapping[-1:] = b">"
        (old / "set/held").write_bytes(b"live")
        assert os.pread(new, 99, 0) == os.pread(nameless, 99, 0) == b"before after"
        for name, fd in readers.items():
            os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
            assert_same(os.pread(fd, 4 * CHUNK, 0), tree[name], name)
        assert sorted(listed + [entry.name for entry in listing]) == sorted(names)
        with pytest.raises(BlockingIOError):
            fcntl.flock(hold("new"), fcntl.LOCK_EX | fcntl.LOCK_NB)

        os.write(plan, "".join(f"{name}\n" for name in order[4:]).encode())
        wait_for(lambda: old.peek()["plans"]["staged_files"] == len(order), "the whole plan to be staged")
        for name in order:
            assert_same((old / name).read_bytes(), planned[name], name)
        wait_for(lambda: old.peek()["plans"]["opens"] == len(order), "the plan to be followed")

    old.wait_closed()
    old.flush()
    del tree["unlinked"]
    assert_tree(old.cold.tree(), tree | planned | {f"d/{name}": b"" for name in names} | {
        "new": b"before after", "appended": tree["appended"] + b"before after", "set/held": b"live",
        "mapped": b"<" + tree["mapped"][1:-1] + b">", "checkpoint": saved[-1],
    })
    assert old.peek()["conflicts"] == 0
    old.demote()
    old.demote("set@v1")
    wait_for(lambda: not old.copies("hot"), "the unlinked files to be freed")
    assert ask(old, "fsck", old.mnt) == []


def test_files_that_were_open_when_the_release_died_are_written_back(old):
    old.mount({"changed": b"old", "unlinked": b"unlinked"}, writeback_delay=NEVER)
    old.promote()
    handles = [os.open(old / name, os.O_RDWR | os.O_CREAT) for name in ("changed", "new", "unlinked")]
    try:
        (old / "unlinked").unlink()
        for fd in handles:
            os.write(fd, b"synced")
            os.fsync(fd)
        old.kill()
    finally:
        for fd in handles:
            with contextlib.suppress(OSError):
                os.close(fd)
    release.install(old, BINARY)
    old.mount()
    old.flush()
    for tree in read_tree(old.mnt), old.cold.tree():
        assert_tree(tree, {"changed": b"synced", "new": b"synced"})
    wait_for(lambda: len(old.copies("hot")) == 2, "the unlinked file to be freed")


def test_outside_changes_are_told_from_what_the_release_saw(old):
    old.mount(files("both", "removed", "outside", "ours", "neither"), writeback_delay=NEVER)
    old.promote()
    write_tree(old.mnt, {"both": b"ours", "ours": b"ours"})
    (old / "removed").unlink()
    old.umount()
    outside = dict.fromkeys(["both", "removed", "outside"], b"theirs")
    release.install(old, BINARY)
    old.mount(outside)
    old.flush()
    old.refresh()
    assert old.where("neither")["tier"] == "hot"
    conflict, = (name for name in os.listdir(old.mnt) if name.startswith("both.conflict-"))
    for tree in read_tree(old.mnt), old.cold.tree():
        assert_tree(tree, files("neither") | outside | {"ours": b"ours", conflict: b"ours"})


def test_a_node_with_empty_disks_finds_what_the_release_left_in_the_cold_tier(old):
    state = State(old)
    state.store_flushed()
    state.store_versions()
    state.freeze("hot", "copied", "--copy")
    old.tierfs("backup", old.mnt)
    names = ["flushed", *(f"flushed/{name}" for name in os.listdir(old / "flushed"))]
    before, pins = {name: attributes(old / name) for name in names}, policy(old)[1]
    old.umount()
    old.cold.remove("hot/small")
    del state.tree["hot/small"]
    shutil.rmtree(old.root / "shared/.tierfs")
    release.install(old, BINARY)

    with contextlib.closing(old.neighbour()) as other:  # It has only the objects' own metadata.
        other.mount()
        assert os.readlink(other / "flushed/symlink") == ODD
        assert_same((other / "flushed" / ODD).read_bytes(), state.tree[f"flushed/{ODD}"])
        for name, tree in state.frozen.items():
            assert_tree(read_tree(other / name), tree)

    old.wipe("hot", "warm")
    recover(old)
    old.mount()
    for name in names:
        ignored = {"inode": None} | ({} if name.endswith(ODD) else {"mtime_ns": None})
        assert attributes(old / name) | ignored == before[name] | ignored, name
    assert policy(old)[1] == pins
    state.check_bytes()


def test_the_labels_on_the_releases_copies_rebuild_a_lost_index(old):
    clean = {name: COLD[name] for name in ("hot/chunks", "warm/text")}
    old.mount(clean, writeback_delay=NEVER, sections={"warm": {"compress": "auto"}})
    old.promote()
    old.demote("warm", to="warm")
    assert "compressed_bytes" in old.where("warm/text")
    os.setxattr(old / "hot/chunks", "user.x", b"backed up")
    old.tierfs("backup", old.mnt)
    with opened(old / ODD, os.O_WRONLY | os.O_CREAT, 0o640) as fd:
        os.write(fd, b"unflushed")
    old.wait_closed()
    old.umount()
    old.cold.remove(".tierfs")  # That leaves the backup in the hot directory.
    shutil.rmtree(old.hot / "index")

    release.install(old, BINARY)
    assert "tierfs recover" in old.refused_mount()
    recover(old)
    old.mount()
    old.wait_tier("hot/chunks", "hot")
    old.wait_tier("warm/text", "warm")
    assert_tree(read_tree(old.mnt), clean | {ODD: b"unflushed"})
    assert old.tier("cold")["read_bytes"] == 0
    assert attributes(old / ODD)["mode"] == "-rw-r-----"
    assert os.getxattr(old / "hot/chunks", "user.x") == b"backed up"
    old.flush()
    assert old.cold.read(ODD) == b"unflushed"


def test_the_marks_on_the_releases_tiers_still_stop_a_wrong_mount(old):
    index, earlier, latest = old.hot / "index", old.root / "earlier", old.root / "latest"
    old.mount(writeback_delay=NEVER)
    old.umount()
    shutil.copytree(index, earlier, ignore=shutil.ignore_patterns("ballast"))
    old.mount()
    write_synced(old / "f", b"unflushed")
    old.umount()
    release.install(old, BINARY)

    index.rename(latest)
    earlier.rename(index)
    assert "tierfs recover" in old.refused_mount()
    shutil.rmtree(index)

    old.index = old.root / "another-index"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(old.cold, "address", DirectoryCold(old.root / "another-cold").address)
        patch.setattr(old.cold, "settings", {})
        assert str(old.hot) in old.refused_mount()
    old.index = None
    latest.rename(index)
    old.mount()
    assert (old / "f").read_bytes() == b"unflushed"


def test_the_releases_bundles_are_imported_and_its_imports_are_read(old):
    first = below("set", COLD) | {ODD: pattern("big", 2 * CHUNK + 5), "link": Link("same")}
    second = first | {"overwritten": b"second", "added": b"added"}
    whole, changes = old.root / "whole.tar.zst", old.root / "changes.tar.zst"
    with contextlib.closing(Rig(DirectoryCold, old.passthrough, old.timeout)) as maker:
        release.install(maker, release.PROGRAM)
        maker.mount({f"set/{name}": value for name, value in first.items()})
        maker.tierfs("dataset", "create", maker / "set", "v1")
        write_tree(maker / "set", {name: second[name] for name in ("overwritten", "added")})
        maker.wait_closed()
        maker.tierfs("dataset", "create", maker / "set", "v2")
        fingerprints = [maker.tierfs("dataset", "export", *words).stdout.strip() for words in (
            [maker / "set@v1", whole], ["--since", "v1", maker / "set@v2", changes])]

    def check(node):
        node.tierfs("dataset", "import", "--expect", fingerprints[1], changes, node.mnt)
        for name, tree in ("set@v1", first), ("set@v2", second):
            assert_tree(read_tree(node / name), tree)
            assert {row["checked_by"] for row in ask(node, "dataset", "verify", node / name)} == {"checksum"}

    old.mount()
    old.tierfs("dataset", "import", whole, old.mnt)
    release.upgrade_by_remount(old)
    check(old)
    with contextlib.closing(Rig(DirectoryCold, old.passthrough, old.timeout)) as site:
        site.mount()
        site.tierfs("dataset", "import", "--expect", fingerprints[0], whole, site.mnt)
        check(site)


@pytest.mark.once
def test_the_releases_trace_is_replayed_and_its_recorder_carries_on(old):
    tree, trace = dataset("d", 24, 8 * KIB), old.root / "job.trace"
    old.mount(tree, sections={"rule r": {"match": "d/c0/", "never": "hot, warm"}})

    def read_everything():
        for name in tree:
            (old / name).read_bytes()

    with old.tracing(trace):
        for _ in range(2):
            read_everything()
        (old / "written").write_bytes(b"written")
        old.wait_closed()
    before = old.simulate(trace)
    assert (before["trace"]["reads"], before["trace"]["writes"]) == (48, 1)

    with old.tracing(spanning := old.root / "spanning.trace"):
        release.upgrade_by_restart(old)

        def is_recording():
            read_everything()
            shown = old.tierfs("policy", "simulate", "--no-curve", spanning, expect=None)
            return shown.returncode == 0

        wait_for(is_recording, "the recorder to reach the new worker")
    assert old.simulate(spanning)["trace"]["reads"] > 0

    after = old.simulate(trace)
    assert before["trace"].items() <= after["trace"].items()
    assert (after["hot_bytes"], after["warm_bytes"]) == (before["hot_bytes"], before["warm_bytes"])
    assert after["tierfs"]["reread_hit_ratio"] == before["tierfs"]["reread_hit_ratio"] == 0.75


@pytest.mark.once
@release.with_each_program
def test_both_programs_lock_a_name_in_a_cold_directory_at_the_same_byte(rig, program):
    """Nodes are upgraded one by one, and must keep each other out meanwhile."""
    byte, patience_s = 177675 // 2, 2  # Half of g_str_hash("f"); after that long, a writer goes ahead.
    release.install(rig, program)
    rig.mount({"f": b"old", ".tierfs/locks": b""}, writeback_delay=NEVER)
    (rig / "f").write_bytes(b"new")
    rig.wait_closed()
    with opened(rig.cold.path / ".tierfs/locks", os.O_RDWR) as fd:
        fcntl.fcntl(fd, fcntl.F_OFD_SETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, byte, 1, 0))
        started = time.monotonic()
        flush = rig.flush(timeout="1s", expect=None)
        assert flush.returncode == 1 or time.monotonic() - started >= patience_s
    rig.flush()
    assert rig.cold.read("f") == b"new"


@pytest.mark.once
def test_the_releases_tier_gains_drives_and_the_release_then_refuses_it(old):
    tree = dataset("d", 12, 20 * KIB)
    old.mount(tree, writeback_delay=NEVER, prefetch=False)
    old.promote("d/c0")
    write_synced(old / "new", b"unflushed")
    old.umount()
    release.install(old, BINARY)
    old.drives["hot"] = [old.root / "added", old.hot]
    old.mount()
    assert [drive["files"] for drive in old.tier("hot")["drives"]] == [0, 4]
    old.promote("d")
    old.umount()

    release.install(old, release.PROGRAM)
    assert "upgrade tierfs" in old.refused_mount()
    old.drives["hot"].reverse()  # It takes only the last.
    assert "another mount" in old.refused_mount()
    release.install(old, BINARY)
    old.mount()
    assert set(old.tiers().values()) == {"hot"}
    assert_tree(read_tree(old.mnt), tree | {"new": b"unflushed"})
