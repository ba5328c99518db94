"""Every node shows and enforces the same owners, modes and times, and none stores a guess (I10)."""

import os
import stat
import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

import release
from cold import DirectoryCold
from permissions import (ACCESS, ALICE, BOB, DEFAULT, STAFF, access_of, acl, acting_as, attributes_below,
                         may_open)
from rig import BINARY
from support import (CHUNK, KIB, Link, as_user, dataset, pattern, read_tree, run, wait_for,
                     wait_next_second, write_tree)

SECRET = b"for Alice alone"
LONG_AGO_NS = 1_500_000_000_123_456_789
FOR_BOB = acl(f"u::rw-,u:{BOB}:r--,g::---,m::r--,o::---")


def give(path, mode, uid=ALICE, gid=STAFF):
    os.chown(path, uid, gid, follow_symlinks=False)
    if not path.is_symlink():
        path.chmod(mode)
    os.utime(path, ns=(LONG_AGO_NS, LONG_AGO_NS), follow_symlinks=False)


def write_home(node):
    """Returns the attributes of what it has stored."""
    write_tree(node.mnt, {"home/private/key": SECRET, "home/private/notes": b"open, in a closed directory",
                          "home/run.sh": b"#!/bin/sh\necho ran\n", "home/link": Link("run.sh"),
                          "home/large": pattern("large", 2 * CHUNK), "home/empty": b"", "top": SECRET})
    for name, mode in {"home/private/key": 0o600, "home/private/notes": 0o644, "home/private": 0o700,
                       "home/run.sh": 0o755, "home/link": 0, "home/large": 0o640, "home/empty": 0o600,
                       "home": 0o2751, "top": 0o600}.items():
        give(node / name, mode)
    node.flush()
    return attributes_below(node.mnt)


def check_home_is_enforced(node):
    for name in "home/private/key", "home/private/notes", "home/large", "home/empty", "top":
        assert not may_open(BOB, node / name), name
        assert may_open(ALICE, node / name), name
    assert may_open(BOB, node / "home/large", groups=[STAFF])
    assert run(node / "home/link", **as_user(ALICE)).stdout == "ran\n"
    acting_as(ALICE, lambda: (node / "home/private/new").write_bytes(b"new"))


def hide_among_plain_files(node, name, data=SECRET, first=True, **metadata):
    """Stores a file of Alice's at a time when no sample of its directory looks. Returns the others.
    Times are whole seconds, so its name must sort among theirs too."""
    plain = dataset("set", 80, KIB, classes=1)
    before, after = list(plain.items())[:10], list(plain.items())[10:]
    node.cold.put(dict(before) if first else {})
    node.cold.client.put_object(
        Bucket=node.cold.bucket, Key=node.cold.PREFIX + name, Body=data,
        Metadata=metadata or {"tierfs": f"1 100600 {ALICE} {STAFF} {LONG_AGO_NS} ."})
    node.cold.put(dict(after))
    return plain


def is_alices(path):
    return access_of(path)[:3] == ("-rw-------", ALICE, STAFF)


@pytest.mark.also_with_defaults
def test_another_node_shows_and_enforces_the_same(make_nodes):
    a, shows, enforces = make_nodes(3)
    a.mount()
    stored = write_home(a)
    shows.mount()
    shows.wait_scanned()
    assert attributes_below(shows.mnt) == stored
    enforces.mount()
    enforces.wait_scanned()
    check_home_is_enforced(enforces)


@release.needed
@pytest.mark.only_with_defaults
def test_what_the_release_wrote_keeps_them_through_another_nodes_changes(make_nodes):
    a, b, fresh = make_nodes(3)
    release.install(a, release.PROGRAM)
    a.mount()
    stored = write_home(a)
    if isinstance(a.cold, DirectoryCold):  # There the release did not keep a directory's mtime.
        stored = attributes_below(a.cold.path)
    a.umount()
    b.mount()
    os.rename(b / "home/private", b / "home/moved")
    with open(b / "home/large", "ab") as large:
        large.write(b"more")
    b.wait_closed()
    b.tierfs("dataset", "create", "--pack", b / "home", "v1")
    fresh.mount()
    for root in fresh / "home", fresh / "home@v1":
        found = {"home/" + name.replace("moved", "private"): value
                 for name, value in attributes_below(root).items()}
        assert found.pop("home/large")[:-1] == stored["home/large"][:-1]
        assert found.items() <= stored.items() and len(found) == 6
        assert not may_open(BOB, root / "moved/notes") and not may_open(BOB, root / "large")
        assert run(root / "link", **as_user(ALICE)).stdout == "ran\n"


@release.needed
@pytest.mark.s3_only
def test_a_node_on_which_the_release_had_guessed_is_corrected(make_nodes):
    a, b = make_nodes(2)
    for node in a, b:
        release.install(node, release.PROGRAM)
    a.mount()
    stored = write_home(a)
    b.mount()
    b.wait_scanned()
    b.promote()
    assert may_open(BOB, b / "home/private/key")
    b.umount()
    release.install(b, BINARY)
    b.mount()
    assert attributes_below(b.mnt) == stored
    check_home_is_enforced(b)
    assert b.tier("cold")["read_bytes"] == 0


@pytest.mark.s3_only
def test_a_guess_is_never_stored(make_nodes):
    b, fresh = make_nodes(2)
    changes = {
        "moved": lambda path: os.rename(path.with_name("before"), path),
        "appended": lambda path: path.open("ab").write(b"more"),
        "replaced": lambda path: path.write_bytes(b"other"),
        "touched": os.utime,
        "chgrp": lambda path: os.chown(path, -1, STAFF),
    }
    plain = dataset("set", 80, 10, classes=1)
    b.cold.put(dict(list(plain.items())[:10]))
    for name in "before", "appended", "replaced", "touched", "chgrp", "with the tree", "chmod":
        b.cold.client.put_object(Bucket=b.cold.bucket, Key=f"{b.cold.PREFIX}set/c0/{name}", Body=SECRET,
                                 Metadata={"tierfs": f"1 100600 {ALICE} {STAFF} {LONG_AGO_NS} ."})
    b.mount(dict(list(plain.items())[10:]), prefetch=False)
    b.wait_scanned()
    for name, change in changes.items():
        change(b / "set/c0" / name)
    (b / "set/c0/chmod").chmod(0o644)
    os.rename(b / "set/c0", b / "set/c1")
    b.flush()
    fresh.cold.settings |= {"uid": 77}
    fresh.mount()
    for name in *changes, "with the tree":
        may_open(0, fresh / "set/c1" / name)
        assert is_alices(fresh / "set/c1" / name), name
    may_open(0, fresh / "set/c1/chmod")
    assert access_of(fresh / "set/c1/chmod")[:3] == ("-rw-r--r--", ALICE, STAFF)
    may_open(0, fresh / "set/c1/00050")
    assert os.stat(fresh / "set/c1/00050").st_uid == 77


@pytest.mark.s3_only
@pytest.mark.parametrize("way", ["read", "large", "write", "promote", "plan", "version", "shared"])
def test_a_private_file_among_plain_ones_is_denied_however_its_bytes_come(make_nodes, way):
    node, other = make_nodes(2)
    secret = pattern("secret", 3 * CHUNK) if way == "large" else SECRET
    hide_among_plain_files(node, "set/c0/00009s", secret)
    node.cold.settings |= {"file_mode": "0666"}
    settings = {"sections": {"shared": {"path": node.root / "shared", "capacity": "1G", "timeout": "30s"}}}
    (node.root / "shared").mkdir()
    node.mount(prefetch=False, **settings if way == "shared" else {})
    node.wait_scanned()
    path = node / "set/c0/00009s"
    assert access_of(path)[:3] == ("-rw-rw-rw-", 0, 0), "the sample was meant to miss it"

    if way == "promote":
        node.promote("set")
    elif way == "plan":
        node.tierfs("plan", node.mnt, input="set/c0/00009s\n")
        wait_for(lambda: node.tier("cold")["read_bytes"], "the plan to fetch it")
    elif way == "version":
        node.tierfs("dataset", "create", node / "set", "v1")
        other.mount()
        assert not may_open(BOB, other / "set@v1/c0/00009s")
        path = node / "set@v1/c0/00009s"
    elif way == "shared":
        other.mount(**settings)
        other.promote("set", to="shared")
    assert not may_open(BOB, path, os.O_WRONLY if way == "write" else os.O_RDONLY)
    assert acting_as(ALICE, lambda: path.read_bytes() == secret)
    wait_for(lambda: is_alices(node / "set/c0/00009s"), "the kernel to hear of it")
    assert way != "shared" or node.tier("cold")["read_bytes"] == 0


@pytest.mark.s3_only
def test_a_version_that_has_only_a_guess_denies_it_once_the_file_is_gone(make_nodes):
    a, b = make_nodes(2)
    secrets = {"00009a": SECRET, "00009b": SECRET + b"!", "00009c": bytes(65 * CHUNK)}
    hide_among_plain_files(a, "set/c0/00009a")
    for name in "00009b", "00009c":
        hide_among_plain_files(a, f"set/c0/{name}", secrets[name], first=False)
    a.mount(prefetch=False)
    a.tierfs("dataset", "create", a / "set", "v1")
    assert {access_of(a / "set@v1/c0" / name)[1] for name in secrets} == {0}, "the sample was meant to miss"
    for name in "00009b", "00009c", "00020":
        (a / "set/c0" / name).unlink()
    a.flush()
    b.mount()
    for name, data in secrets.items():
        assert not may_open(BOB, b / "set@v1/c0" / name), name
        assert acting_as(ALICE, lambda: (b / "set@v1/c0" / name).open("rb").read(99)) == data[:99]
    assert may_open(BOB, b / "set@v1/c0/00020")
    assert "another owner or mode" in b.tierfs("dataset", "pack", b / "set@v1", expect=1).stderr


@pytest.mark.s3_only
def test_a_bundle_never_has_a_guess_for_a_private_file(rig):
    hide_among_plain_files(rig, "set/c0/00009s")
    rig.mount(prefetch=False)
    rig.tierfs("dataset", "create", rig / "set", "v1")
    export = "dataset", "export", rig / "set@v1", rig.root / "bundle"
    assert "c0/00009s" in rig.tierfs(*export, expect=1).stderr and not list(rig.root.glob("bundle*"))
    rig.tierfs(*export)
    rig.tierfs("dataset", "delete", rig / "set@v1")
    rig.tierfs("dataset", "import", rig.root / "bundle", rig.mnt)
    assert is_alices(rig / "set@v1/c0/00009s")


@pytest.mark.s3_only
@pytest.mark.parametrize("way", ["write", "chmod", "directory"])
def test_an_outage_lets_nobody_in_by_a_guess(make_nodes, proxy, way):
    b, a = make_nodes(2)
    a.mount()
    write_tree(a.mnt, {"private/notes": SECRET})
    give(a / "private", 0o700)
    a.flush()
    a.umount()
    hide_among_plain_files(b, "set/c0/00009s")
    b.cold.settings |= {"uid": BOB}
    b.mount(prefetch=False, options=["no_scan"])
    os.listdir(b.mnt), os.listdir(b / "set/c0")
    assert os.stat(b / "set/c0/00009s").st_uid == BOB, "the sample was meant to miss it"
    proxy.set(outage=True)
    b.refresh("set", expect=1)
    step = {"write": lambda: os.open(b / "set/c0/00009s", os.O_RDWR),
            "chmod": lambda: os.chmod(b / "set/c0/00009s", 0o666),
            "directory": (b / "private/notes").read_bytes}[way]
    with ThreadPoolExecutor() as pool:
        tried = pool.submit(acting_as, BOB, step)
        assert not wait([tried], timeout=1).done
        proxy.heal()
        assert isinstance(tried.exception(), PermissionError)


@pytest.mark.s3_only
def test_only_the_true_owner_may_change_the_mode(rig):
    hide_among_plain_files(rig, "set/c0/00009s")
    rig.cold.settings |= {"uid": BOB}
    rig.mount(prefetch=False)
    rig.wait_scanned()
    assert os.stat(rig / "set/c0/00009s").st_uid == BOB, "the sample was meant to miss it"
    with pytest.raises(PermissionError):
        acting_as(BOB, lambda: os.chmod(rig / "set/c0/00009s", 0o666))
    assert is_alices(rig / "set/c0/00009s")


@pytest.mark.s3_only
def test_another_tools_symlink_becomes_one(rig):
    link = {"mode": str(stat.S_IFLNK | 0o777), "uid": "0", "gid": "0", "mtime": "1500000000"}
    plain = hide_among_plain_files(rig, "set/c0/00009s", b"00000", **link)
    for name, body, mode in ("s3fs/", b"", stat.S_IFDIR | 0o755), ("s3fs/link", b"..", stat.S_IFLNK | 0o777):
        rig.cold.client.put_object(Bucket=rig.cold.bucket, Key=rig.cold.PREFIX + name, Body=body,
                                   Metadata=link | {"mode": str(mode)})
    rig.mount(prefetch=False)
    rig.wait_scanned()
    assert [entry.is_symlink() for entry in os.scandir(rig / "s3fs")] == [True]
    assert (rig / "set/c0/00009s").read_bytes() == plain["set/c0/00000"]
    for step in rig.refresh, rig.remount:
        step()
        assert os.readlink(rig / "set/c0/00009s") == "00000"
    assert rig.cold.body("set/c0/00009s") == b"00000"


@pytest.mark.s3_only
@pytest.mark.parametrize("directories", [2, 60])
def test_a_dataset_of_other_clients_costs_no_request_for_each_file(rig, proxy, directories):
    files = dataset("set", 120, KIB, directories) | dataset("large", 10, CHUNK + 1, classes=1)
    rig.cold.put(files)
    wait_next_second()
    rig.mount()
    rig.wait_scanned()
    assert {found[:3] for path, found in attributes_below(rig.mnt).items() if path in files} == {
        ("-rw-r--r--", 0, 0)}
    for _epoch in range(2):
        assert all(acting_as(BOB, lambda: [(rig / name).read_bytes() == files[name] for name in files]))
        rig.refresh()
    rig.tierfs("dataset", "create", rig / "set", "v1")
    assert proxy.counters()["GET"] <= 120 + 2 * 10 + 2
    # Two for a directory; but where they are small, that would be one for each file, and is rationed.
    assert proxy.counters()["HEAD"] <= min(2 * directories + 10, len(files) // 2)


@pytest.mark.s3_only
def test_a_file_written_into_such_a_dataset_is_shown_and_costs_few_requests(make_nodes, proxy):
    b, a = make_nodes(2)
    a.mount(dataset("set", 150, 10, classes=1))
    wait_next_second()
    (a / "set/c0/cache").write_bytes(SECRET)
    give(a / "set/c0/cache", 0o600)
    a.flush()
    stored = attributes_below(a / "set/c0")
    a.umount()
    proxy.counters(reset=True)
    b.mount()
    b.wait_scanned()
    assert attributes_below(b / "set/c0") == stored
    assert proxy.counters()["HEAD"] <= 20


def test_changed_attributes_reach_another_node_without_the_bytes(make_nodes):
    a, b = make_nodes(2)
    a.mount({"other/plain": b"another client's"})
    write_tree(a.mnt, {"d/mode": b"m", "d/acl": b"a", "d/time": b"t", "closed/f": b"f", "shared/f": b"f"})
    a.wait_closed()  # Or the flush may send snapshots, and the files again later.
    a.flush()
    b.mount()
    read_tree(b.mnt)
    for name in "d/mode", "d/acl", "other/plain":
        (a / name).chmod(0o600)
    give(a / "closed", 0o700)
    os.setxattr(a / "d/acl", ACCESS, FOR_BOB)
    os.setxattr(a / "shared", DEFAULT, FOR_BOB)
    os.utime(a / "d/time", ns=(0, LONG_AGO_NS))
    a.flush()
    b.refresh()
    assert [may_open(BOB, b / name) for name in ("d/mode", "other/plain", "closed/f", "d/acl")] == [
        False, False, False, True]
    assert attributes_below(b.mnt, times=False) == attributes_below(a.mnt, times=False)
    assert attributes_below(b / "d") == attributes_below(a / "d")
    assert [b.where(name)["tier"] for name in ("d/mode", "d/acl", "other/plain")] == ["hot"] * 3


@pytest.mark.only_with_defaults
def test_a_directory_has_its_stored_mtime_on_a_node_that_saw_it_change(make_nodes):
    a, b = make_nodes(2)
    a.mount()
    write_tree(a.mnt, {"d/changed": b"old", "d/removed": b"r", "e/tree/f": b"f"})
    a.flush()
    b.mount()
    read_tree(b.mnt)
    write_tree(a.mnt, {"d/changed": b"newer", "d/added": b"a"})
    (a / "d/removed").unlink()
    (a / "e/tree").rename(a / "e/moved")
    for name in "de":
        os.utime(a / name, ns=(0, LONG_AGO_NS))
    a.flush()
    for node in a, b:
        node.refresh()
        assert [os.stat(node / name).st_mtime_ns for name in "de"] == [LONG_AGO_NS] * 2
    assert attributes_below(b.mnt) == attributes_below(a.mnt)


@pytest.mark.parametrize("closed", ["d", "d/below", "d/below/f"])
def test_a_chmod_is_enforced_elsewhere_within_the_bound(make_nodes, closed):
    a, b = make_nodes(2)
    a.mount()
    write_tree(a.mnt, {"d/below/f": SECRET})
    a.flush()
    b.mount(refresh="1s")
    assert acting_as(BOB, (b / "d/below/f").read_bytes) == SECRET
    (a / closed).chmod(0o700)
    a.flush()
    time.sleep(1.1)  # The bound itself: the first try after it must fail.
    assert not may_open(BOB, b / "d/below/f")


@pytest.mark.s3_only
def test_offline_what_is_cached_or_listed_answers_and_stays_private(make_nodes, proxy):
    b, a = make_nodes(2)
    a.mount()
    write_home(a)
    b.mount()
    b.promote("home/private")
    b.wait_scanned()
    b.umount()
    proxy.set(outage=True)
    b.mount()
    assert acting_as(ALICE, (b / "home/private/key").read_bytes) == SECRET
    assert not may_open(BOB, b / "home/private/notes")
    assert os.stat(b / "top").st_size == len(SECRET)
    proxy.heal()
    wait_for(lambda: is_alices(b / "top"), "its attributes to be learnt")


@pytest.mark.s3_only
@pytest.mark.parametrize("outage", [False, True], ids=["online", "outage"])
def test_a_copy_that_outlives_its_index_stays_private(rig, proxy, outage):
    name = "set/c0/00009s"
    hide_among_plain_files(rig, name)
    rig.mount(prefetch=False)
    rig.promote(name)
    rig.umount()
    rig.tierfs("recover", *rig.mount_arguments(flags=["--force", "--node", "none"])[1:])
    rig.mount()
    wait_for(lambda: "outlived their index" in rig.log(), "the sweep")
    if outage:
        proxy.set(outage=True)
        rig.refresh("set", expect=1)
    with ThreadPoolExecutor() as pool:
        tried = pool.submit(may_open, BOB, rig / name)
        if outage:
            assert not wait([tried], timeout=1).done
            proxy.heal()
        assert not tried.result()
    assert may_open(ALICE, rig / name) and rig.where(name)["tier"] == "hot"


@pytest.mark.s3_only
def test_relocating_to_a_directory_keeps_no_guess(rig):
    name = "set/c0/00009s"
    plain = hide_among_plain_files(rig, name)
    rig.mount(prefetch=False)
    rig.wait_scanned()
    rig.umount()
    rig.cold = DirectoryCold(rig.root / "copy")
    rig.cold.put(plain | {name: SECRET})
    give(rig.cold.path / name, 0o600)
    rig.tierfs("relocate", *rig.mount_arguments()[1:])
    rig.mount()
    assert not may_open(BOB, rig / name) and may_open(ALICE, rig / name)


@pytest.mark.s3_only
def test_an_undone_delete_brings_back_no_old_mode(make_nodes, allow_writes):
    b, a = make_nodes(2)
    a.mount()
    write_tree(a.mnt, {"data/d/f": SECRET, "runs/x": b"x"})
    a.flush()
    b.mount(prefetch=False, writeback_delay="1h")
    b.wait_scanned()
    assert may_open(BOB, b / "data/d/f")
    give(a / "data/d/f", 0o600)
    a.flush()
    a.umount()
    allow_writes("runs/")
    os.rename(b / "data/d", b / "runs/d")
    b.flush(expect=None)
    wait_for(lambda: "removing data/d/f was undone" in b.log(), "the undo")
    b.refresh()
    assert not may_open(BOB, b / "data/d/f")


@pytest.mark.s3_only
def test_a_queued_rename_keeps_another_nodes_chmod_of_the_directory(make_nodes):
    a, b, fresh = make_nodes(3)
    a.mount()
    write_tree(a.mnt, {"d/f": SECRET})
    a.flush()
    b.mount(writeback_delay="1h")
    b.wait_scanned()
    os.rename(b / "d", b / "e")
    give(a / "d", 0o700)
    a.flush()
    b.flush()
    fresh.mount()
    assert not may_open(BOB, fresh / "e/f") and may_open(ALICE, fresh / "e/f")
    assert not (fresh / "d").exists()
