"""A version stays as private as the directory that it was made in (I10)."""

import os

import pytest

from permissions import ALICE, BOB, acting_as, may_open
from support import as_user, at_once, wait_for, write_tree
from test_owners import SECRET, give


@pytest.mark.once
def test_a_version_stays_behind_its_private_directory(rig):
    rig.share_binary()
    rig.mount()
    for top, mode in ("scratch", 0o1777), ("home", 0o755):
        write_tree(rig / top, {"alice/set/f": SECRET})
        give(rig / top, mode, 0, 0)
        give(rig / top / "alice", 0o700)
    rig.wait_closed()
    at_once(lambda top: rig.tierfs("dataset", "create", rig / top / "alice/set", "v1"), ["scratch", "home"])
    home, version = rig / "scratch/alice", rig / "scratch/alice/set@v1"
    home.rename(rig / "scratch/former")
    acting_as(BOB, home.mkdir)
    assert not may_open(BOB, version / "f")
    rig.tierfs("dataset", "verify", version, expect=1, **as_user(BOB))
    home.rmdir()
    acting_as(ALICE, home.mkdir)
    assert may_open(ALICE, version / "f")
    os.chown(rig / "home/alice", BOB, BOB)
    assert may_open(BOB, rig / "home/alice/set@v1/f")


@pytest.mark.once
def test_swapping_that_directory_for_a_public_one_opens_nothing(rig):
    rig.mount()
    write_tree(rig / "team", {"private/set/f": SECRET, "public/f": b"public"})
    give(rig / "team", 0o777, 0, 0)
    give(rig / "team/private", 0o700)
    give(rig / "team/public", 0o755)
    rig.wait_closed()
    rig.tierfs("dataset", "create", rig / "team/private/set", "v1")
    assert may_open(ALICE, rig / "team/private/set@v1/f")
    acting_as(BOB, lambda: (rig / "team/private").rename(rig / "team/away"))
    acting_as(BOB, lambda: (rig / "team/public").rename(rig / "team/private"))
    assert not may_open(BOB, rig / "team/private/set@v1/f")


@pytest.mark.once
def test_a_name_with_the_same_hash_opens_no_version(rig):
    start = os.fsdecode(bytes.fromhex("b8fe6c3923a44bbe"))  # XXH3 then ignores the next 8 of 32 bytes.
    tree, twin = f"{start}/closed/{'s' * 16}", f"{start}_closed_{'s' * 16}"
    rig.mount()
    write_tree(rig / tree, {"f": SECRET})
    give((rig / tree).parent, 0o700)
    rig.wait_closed()
    rig.tierfs("dataset", "create", rig / tree, "v1")
    assert may_open(ALICE, rig / f"{tree}@v1/f")
    assert not (rig / f"{twin}@v1").exists()
    assert "no version" in rig.tierfs("dataset", "show", rig / f"{twin}@v1", expect=1).stderr


@pytest.mark.once
def test_a_tree_that_is_swapped_meanwhile_is_not_frozen(rig):
    rig.mount({"open/set/f": b"public", "closed/set/f": SECRET})
    create = rig.spawn(rig.binary, "dataset", "create", "--copy", rig / "open/set", "v1")
    wait_for(lambda: list(rig.cold.path.glob(".tierfs/catalog/*@v1")), "it to tell other nodes, and wait")
    (rig / "open").rename(rig / "away")
    (rig / "closed").rename(rig / "open")
    rig.flush()
    create.wait()
    frozen = rig / "open/set@v1/f"
    assert not frozen.exists() or frozen.read_bytes() == b"public"
