"""Who may read, ask and give orders."""

import json
import os
import shlex
import sys

import pytest

from disks import bind
from support import NOBODY, as_user, assert_tree, read_tree, run
from users import run_with_fuse

pytestmark = pytest.mark.directory_only

OTHER = as_user(NOBODY)
FILES = {"public": b"public", "secret": b"secret", "private/inside": b"inside"}


def mount_with_secrets(rig):
    rig.share_binary()
    rig.cold.put(FILES)
    (rig.cold.path / "secret").chmod(0o600)
    (rig.cold.path / "private").chmod(0o700)
    rig.mount()


def test_the_kernel_checks_permissions(rig):
    mount_with_secrets(rig)
    for move in rig.demote, rig.promote:
        move()
        assert run("cat", rig / "public", **OTHER).stdout == "public"
        for command, name in [("cat", "secret"), ("cat", "private/inside"), ("touch", "new"),
                              ("tee", "public"), ("unlink", "public")]:
            assert "Permission denied" in run(command, rig / name, input="", expect=1, **OTHER).stderr
    run("chmod", "666", rig / "public", expect=1, **OTHER)


def test_local_copies_give_no_way_round_permissions(rig):
    mount_with_secrets(rig)
    rig.promote()
    assert len(rig.copies("hot")) == len(FILES)
    for copy in rig.copies("hot"):
        run("cat", copy, expect=1, **OTHER)
    run("ls", rig.hot / "index", expect=2, **OTHER)


def test_anyone_may_ask_about_what_they_can_see(rig):
    mount_with_secrets(rig)
    assert json.loads(rig.tierfs("status", "--json", rig.mnt, **OTHER).stdout)["pid"] == rig.peek()["pid"]
    assert json.loads(rig.tierfs("where", "--json", rig / "public", **OTHER).stdout)["tier"] == "cold"
    assert rig.tierfs("where", rig / "private/inside", expect=1, **OTHER).stdout == ""
    assert "inside" not in rig.tierfs("where", "-r", rig.mnt, expect=None, **OTHER).stdout


def test_the_orders_of_others_leave_alone_what_is_not_theirs(rig):
    mount_with_secrets(rig)
    rig.promote("secret")
    before = rig.tiers()
    for order in "promote", "demote", "refresh", "flush":
        for name in "secret", "private":
            assert "denied" in rig.tierfs(order, rig / name, expect=1, **OTHER).stderr
    rig.tierfs("demote", rig.mnt, **OTHER)
    assert rig.tierfs("umount", rig.mnt, expect=1, **OTHER).stderr
    assert rig.tiers() == before


def test_files_belong_to_whoever_made_them(rig):
    rig.mount()
    (rig / "shared").mkdir()
    (rig / "shared").chmod(0o1777)
    (rig / "shared/roots").touch()
    run("sh", "-c", "echo mine > $0/f && mkdir $0/d", rig / "shared", **OTHER)
    run("unlink", rig / "shared/roots", expect=1, **OTHER)
    rig.flush()
    for root in rig.mnt, rig.cold.path:
        for name in "f", "d":
            seen = (root / "shared" / name).stat()
            assert (seen.st_uid, seen.st_gid) == (NOBODY, NOBODY)


def test_a_write_by_another_user_clears_setuid(rig):
    rig.mount({"f": b"f"})
    (rig / "f").chmod(0o6777)
    run("sh", "-c", "echo more >> $0", rig / "f", **OTHER)
    assert (rig / "f").stat().st_mode & 0o7777 == 0o777


def test_a_bind_mount_of_a_subdirectory(rig):
    rig.share_binary()
    rig.mount({"d/f": b"f", "outside": b"outside"})
    view = rig.root / "view"
    bind(rig / "d", view)
    assert_tree(read_tree(view), {"f": b"f"})
    assert run("cat", view / "f", **OTHER).stdout == "f"
    rig.wait_tier("d/f", "hot")
    rig.wait_closed()
    rig.tierfs("demote", "--to", "warm", view)
    assert rig.tiers() == {"d/f": "warm", "outside": "cold"}
    assert json.loads(rig.tierfs("where", "--json", view / "f", **OTHER).stdout)["tier"] == "warm"
    run("umount", view)


def test_a_mount_without_root(rig):
    rig.share_binary()
    rig.cold.put({"f": b"old\n"})
    arguments = shlex.join(map(str, rig.mount_arguments()))
    as_owner = f"""
        ./tierfs {arguments} >&2
        ./tierfs status --json mnt
        cat mnt/f
        echo new > mnt/g
        ./tierfs flush mnt >&2
        until ./tierfs where --json mnt/f | grep -q '"hot"'; do sleep .02; done
        ./tierfs demote --to warm mnt/f >&2
        ./tierfs where --json mnt/f
        ./tierfs umount mnt >&2
        ls mnt"""
    result = run_with_fuse(NOBODY, rig, as_owner)
    status, old, where = result.stdout.splitlines()
    assert (json.loads(status)["passthrough"], old, json.loads(where)["tier"]) == (False, "old", "warm")
    assert rig.cold.read("g") == b"new\n"


@pytest.mark.once
def test_allow_root_keeps_other_users_from_listing(rig):
    rig.mount({"d/f": b"f"}, options=["allow_root"])
    assert os.listdir(rig / "d") == ["f"]
    listing = [sys.executable, "-c", "import os, sys; os.listdir(sys.argv[1])", rig / "d"]
    assert "PermissionError" in run(*listing, expect=1, **OTHER).stderr
