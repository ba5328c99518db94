"""POSIX ACLs, and files that are made with no name."""

import errno
import os
import random
import stat

import pytest

from support import DIRECTORY, fails_with, libc, opened, run, wait_for, write_tree
from permissions import (ACCESS, ALICE, BOB, CAROL, DEFAULT, STAFF, access_of, acl, acl_of, acting_as,
                         attributes_below, may_open)

FOR_ALICE = acl(f"u::rw-,u:{ALICE}:rw-,g::---,m::rw-,o::---")
HANDED_DOWN = acl(f"u::rwx,u:{ALICE}:rwx,g::---,g:{STAFF}:r-x,m::rwx,o::---")
AT_SYMLINK_FOLLOW = 0x400


def give_name(fd, path):
    assert libc.linkat(-100, f"/proc/self/fd/{fd}".encode(), -100, bytes(path), AT_SYMLINK_FOLLOW) == 0


def random_acl(chance):
    def rights():
        return "".join(chance.choice([letter, letter, "-"]) for letter in "rwx")
    users = [f"u:{uid}:{rights()}" for uid in (ALICE, BOB) if chance.random() < 0.4]
    groups = [f"g:{gid}:{rights()}" for gid in (BOB, STAFF) if chance.random() < 0.4]
    mask = [f"m::{rights()}"] if users or groups or chance.random() < 0.3 else []
    return acl(",".join([f"u::{rights()}", *users, f"g::{rights()}", *groups, *mask, f"o::{rights()}"]))


def random_changes(root, seed):
    """Returns how each ended."""
    chance = random.Random(seed)
    paths, results = [root], []
    for number in range(25):
        path, mode = chance.choice(paths), chance.choice([0o777, 0o2775, 0o750, 0o666, 0o640])
        new, value = path / str(number), random_acl(chance)
        step = chance.choice([
            lambda: os.mkdir(new, mode), lambda: os.mkdir(new, mode), lambda: os.mkfifo(new, mode & 0o777),
            lambda: os.close(os.open(new, os.O_CREAT | os.O_WRONLY, mode & 0o777)),
            lambda: os.setxattr(path, ACCESS, value), lambda: os.setxattr(path, DEFAULT, value),
            lambda: os.setxattr(path, DEFAULT, value), lambda: os.chmod(path, mode),
            lambda: os.removexattr(path, ACCESS), lambda: os.removexattr(path, DEFAULT),
        ])
        os.umask(chance.choice([0, 0o022, 0o077]))
        try:
            results.append(step())
        except OSError as failure:
            results.append(errno.errorcode[failure.errno])
        if os.path.lexists(new):
            paths.append(new)
    return results


@pytest.mark.once
def test_acls_follow_the_rules_of_a_local_disk(rig):
    rig.mount()
    for seed in range(12):
        outcomes = []
        for root in rig / str(seed), rig.root / str(seed):
            root.mkdir()
            os.chown(root, CAROL, STAFF)
            root.chmod(0o2777)
            results = acting_as(CAROL, lambda: random_changes(root, seed), [STAFF] * (seed % 2))
            found = attributes_below(root, times=False)
            rights = [acting_as(uid, lambda: [os.access(root / name, wanted) for name in sorted(found)
                                              for wanted in (os.R_OK, os.W_OK, os.X_OK)], groups)
                      for uid, groups in ((ALICE, []), (BOB, [STAFF]))]
            outcomes.append((results, access_of(root), found, rights))
        assert outcomes[0] == outcomes[1], f"seed {seed}"


@pytest.mark.once
def test_an_acl_survives_restarts_and_one_that_is_too_long_is_refused(rig):
    rig.mount({"f": b"f"}, writeback_delay="1h")
    os.setxattr(rig / "f", ACCESS, FOR_ALICE)
    longest = ",".join(f"u:{uid}:r--" for uid in range(32))
    with fails_with(errno.E2BIG):
        os.setxattr(rig / "f", ACCESS, acl(f"u::rw-,{longest},u:99:r--,g::---,m::r--,o::---"))
    for restart in rig.kill_worker, rig.remount:
        restart()
        assert os.listxattr(rig / "f") == [ACCESS] and acl_of(rig / "f") == FOR_ALICE
        assert may_open(ALICE, rig / "f", os.O_RDWR) and not may_open(BOB, rig / "f", groups=[0])
    os.setxattr(rig / "f", ACCESS, acl(f"u::rw-,{longest},g::---,m::r--,o::---"))
    assert may_open(31, rig / "f") and not may_open(ALICE, rig / "f")


@pytest.mark.once
def test_commands_for_users_obey_acls(rig):
    rig.share_binary()
    rig.mount({"set/granted": b"g", "set/denied": b"d"})
    os.setxattr(rig / "set/granted", ACCESS, FOR_ALICE)
    os.setxattr(rig / "set/denied", ACCESS, acl(f"u::rw-,u:{ALICE}:---,g::r--,m::r--,o::r--"))
    rig.promote("set", user=ALICE, group=ALICE, extra_groups=[], cwd="/")
    assert rig.tiers("set") == {"set/granted": "hot", "set/denied": "cold"}


@pytest.mark.also_with_defaults
def test_a_file_with_no_name_can_be_given_one(rig):
    rig.mount({"d": DIRECTORY})
    os.setxattr(rig / "d", DEFAULT, HANDED_DOWN)
    with opened(rig / "d", os.O_TMPFILE | os.O_RDWR, 0o660) as fd:
        os.write(fd, b"first ")
        assert os.fstat(fd).st_nlink == 0 and os.listdir(rig / "d") == []
        assert stat.S_IMODE(os.fstat(fd).st_mode) == 0o660
        give_name(fd, rig / "d/named")
        os.write(fd, b"second")
        assert os.fstat(fd).st_nlink == 1
    assert may_open(ALICE, rig / "d/named", os.O_RDWR)
    rig.flush()
    assert rig.cold.read("d/named") == b"first second"
    rig.remount()
    assert (rig / "d/named").read_bytes() == b"first second"


@pytest.mark.once
def test_a_file_with_no_name_leaves_nothing_behind_and_a_named_one_survives_a_crash(rig):
    rig.mount(writeback_delay="1h")
    with opened(rig.mnt, os.O_TMPFILE | os.O_RDWR) as fd:
        os.write(fd, b"scratch")
        rig.kill_worker()
        assert os.pread(fd, 7, 0) == b"scratch"
    wait_for(lambda: not rig.copies("hot"), "its copy to go")

    lost, kept = (os.open(rig.mnt, os.O_TMPFILE | os.O_WRONLY, 0o644) for _ in range(2))
    os.write(lost, b"lost")
    os.write(kept, b"kept")
    give_name(kept, rig / "kept")
    rig.kill()
    for fd in lost, kept:
        libc.close(fd)
    rig.mount()
    rig.flush()
    assert rig.cold.tree() == {"kept": b"kept"}
    wait_for(lambda: len(rig.copies("hot")) == 1, "the other's copy to go")
    rig.tierfs("fsck", rig.mnt)


def tree_with_acls(root):
    root.mkdir()
    write_tree(root, {"shared/before": b"b", "private": b"p"})
    os.setxattr(root / "shared", ACCESS, HANDED_DOWN)
    os.setxattr(root / "shared", DEFAULT, HANDED_DOWN)
    os.setxattr(root / "private", ACCESS, FOR_ALICE)
    write_tree(root, {"shared/below/after": b"a"})
    return root


@pytest.mark.only_with_defaults
def test_a_tree_with_acls_is_copied_whole_and_reaches_another_node(make_nodes):
    a, b = make_nodes(2)
    source = tree_with_acls(a.root / "source")
    a.mount()
    run("cp", "-a", source, a / "cp")
    run("rsync", "-aA", f"{source}/", a / "rsync")
    assert attributes_below(a / "cp") == attributes_below(source)
    assert attributes_below(a / "rsync", times=False) == attributes_below(source, times=False)
    with opened(a / "cp/shared", os.O_TMPFILE | os.O_RDWR, 0o660) as fd:
        give_name(fd, a / "cp/shared/named")
    a.flush()
    b.mount()
    b.wait_scanned()
    assert attributes_below(b.mnt) == attributes_below(a.mnt)
    (b / "rsync/shared/later").touch()
    for name in "cp/private", "cp/shared/named", "rsync/shared/later":
        assert may_open(ALICE, b / name, os.O_RDWR) and not may_open(BOB, b / name, groups=[0]), name


@pytest.mark.directory_only
@pytest.mark.also_with_defaults
def test_a_cold_files_acl_is_enforced_and_kept(rig):
    rig.cold.put({"f": b"f"})
    os.setxattr(rig.cold.path / "f", ACCESS, FOR_ALICE)
    os.setxattr(rig.cold.path / "f", "user.origin", b"lab")
    rig.mount()
    assert not may_open(BOB, rig / "f", groups=[0])
    acting_as(ALICE, lambda: (rig / "f").open("ab", buffering=0).write(b"+"))
    rig.flush()
    assert rig.cold.read("f") == b"f+" and acl_of(rig.cold.path / "f") == FOR_ALICE
    assert os.getxattr(rig.cold.path / "f", "user.origin") == b"lab"


@pytest.mark.once
def test_a_version_keeps_its_acls_also_in_a_bundle(rig):
    rig.mount()
    wanted = attributes_below(tree_with_acls(rig / "set"))
    rig.tierfs("dataset", "create", rig / "set", "v1")
    os.removexattr(rig / "set/private", ACCESS)
    rig.tierfs("dataset", "create", rig / "set", "v2")
    assert "private" in rig.tierfs("dataset", "diff", rig / "set@v1", "v2").stdout, "only its ACL differs"
    rig.tierfs("dataset", "export", rig / "set@v1", rig.root / "bundle")
    for _ in "made", "imported":
        assert attributes_below(rig / "set@v1") == wanted
        assert may_open(ALICE, rig / "set@v1/private")
        assert not may_open(BOB, rig / "set@v1/private", groups=[0])
        rig.tierfs("dataset", "delete", rig / "set@v1")
        rig.tierfs("dataset", "import", rig.root / "bundle", rig.mnt)
