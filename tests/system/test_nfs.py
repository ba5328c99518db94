"""A cold directory on a real NFS export. Only tests/compat/kernels runs these."""

import json
import os
import stat

import pytest

import outage
from nfs import NfsCold, server_cut_off
from support import DIRECTORY, Link, as_user, assert_tree, read_tree, run, wait_for, write_tree
from users import ALICE, BOB

pytestmark = pytest.mark.once

PROJECT = 5000


def export(rig, kind="root_squash"):
    rig.cold = NfsCold(rig.root / "nfs", kind)
    return rig.cold.on_server


def own(path, uid, gid, mode):
    os.chown(path, uid, gid)
    path.chmod(mode)


def described(path):
    seen = path.lstat()
    return seen.st_uid, seen.st_gid, stat.S_IMODE(seen.st_mode)


def shell(uid, folder, script):
    run("sh", "-ec", f"cd {folder}; {script}", **as_user(uid) | {"extra_groups": [PROJECT]})


@pytest.mark.short_kernel_run
def test_with_root_squash_files_are_read_and_written_as_their_owners(rig):
    server = export(rig)
    write_tree(server, {"alice/deep/secret": b"secret", "alice/deep/link": Link("secret"),
                        "alice/old": b"old", "team/data": b"data", "team/bobs": b"bobs",
                        "scratch": DIRECTORY, ".tierfs": DIRECTORY})
    for name in "alice", "alice/deep", "alice/deep/secret", "alice/old":
        own(server / name, ALICE, ALICE, 0o700 if (server / name).is_dir() else 0o600)
    for folder in server.parent, server:
        own(folder, 0, PROJECT, 0o750)
    own(server / "team", 0, PROJECT, 0o2770)
    own(server / "team/data", 0, PROJECT, 0o640)
    own(server / "team/bobs", BOB, BOB, 0o600)
    own(server / "scratch", 0, 0, 0o1777)
    own(server / ".tierfs", BOB, BOB, 0o755)
    rig.mount()
    assert_tree(read_tree(rig.mnt), read_tree(server, lambda name: name == ".tierfs"))

    shell(ALICE, rig.mnt, "umask 077; mkdir alice/run; echo 1 >alice/run/a; echo 2 >alice/run/b;"
          "ln -s a alice/run/l; echo new >alice/old; chmod 640 alice/deep/secret;"
          "echo 3 >scratch/a; echo 4 >scratch/gone;"
          "umask 002; mkdir team/run; mv team/bobs team/run/bobs")
    shell(BOB, rig.mnt, "echo shard >team/run/shard")
    rig.flush()
    inodes = [(server / name).stat().st_ino for name in ("alice/deep/secret", "scratch/a")]
    shell(ALICE, rig.mnt, "cd alice; mv deep deeper; mv run/a t; mv run/b run/a; mv t run/b; chmod 500 run;"
          "mv ../scratch/a .; rm ../scratch/gone")
    rig.flush()

    wait_for(lambda: not any(server.rglob(".nfs*")), "NFS to remove what was in use when it was replaced")
    stored = read_tree(server, lambda name: name == ".tierfs")
    assert_tree(stored, read_tree(rig.mnt))
    assert (stored["alice/run/a"], stored["alice/old"]) == (b"2\n", b"new\n")
    for name in stored:
        assert described(server / name) == described(rig / name), name
    moved = [(server / name).stat().st_ino for name in ("alice/deeper/secret", "alice/a")]
    assert moved == inodes, "they were copied"
    rig.tierfs("dataset", "create", rig / "alice", "v1")
    shell(ALICE, rig.mnt, "rm alice/old")
    rig.flush()
    rig.demote()
    assert (rig / "alice@v1/old").read_bytes() == b"new\n"


def test_what_a_squashed_root_may_not_write_is_refused_and_given_to_nobody_else(rig):
    server = export(rig)
    (server / "alice").mkdir()
    own(server / "alice", ALICE, ALICE, 0o755)
    rig.mount()
    (rig / "alice/roots").write_bytes(b"root's")
    assert "Permission denied" in rig.flush(expect=1).stderr
    assert not os.listdir(server / "alice")
    (rig / "alice/roots").unlink()
    shell(ALICE, rig.mnt, "echo hers >alice/hers")
    wait_for(lambda: rig.cold.read("alice/hers"), "her file")
    rows = map(json.loads, rig.tierfs("doctor", "--json", rig.mnt, expect=None).stdout.splitlines())
    assert any(row["check"] == "cold" and ".tierfs" in (row.get("fix") or "") for row in rows)


def test_a_new_file_gets_the_default_acl_of_its_directory_on_the_server(rig):
    server = export(rig, "no_root_squash")
    (server / "team").mkdir()
    run("setfacl", "-m", f"default:user:{BOB}:rw", server / "team")
    rig.mount()
    (rig / "team/new").write_bytes(b"new")
    rig.flush()
    assert f"user:{BOB}:rw-" in run("getfacl", "-n", server / "team/new").stdout


@pytest.mark.short_kernel_run
def test_a_dead_server_is_an_outage(rig):
    export(rig, "no_root_squash")
    outage.mount(rig, stall_timeout="3s")
    outage.assert_ridden_out(rig, server_cut_off)


def test_a_dead_server_does_not_hang_a_restart_or_an_unmount(rig):
    export(rig, "no_root_squash")
    outage.mount(rig, stall_timeout="3s")
    outage.assert_restarts_and_unmounts_amid_an_upload(rig, server_cut_off)
