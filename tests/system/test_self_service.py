"""Users give commands through the mount alone, within the modes."""

import json
import os
import shutil
import signal
import sys

import pytest

from disks import block
from faults import Refusing
from rig import NEVER
from support import KIB, MIB, NOBODY, as_user, pattern, run, wait_for
from users import ALICE, BOB, FILE, by, files, give, held, holders, mount, on_hot, python, said

once = pytest.mark.once


def in_container(rig, uid, script, read_only=False):
    """Its root has the system's programs and /data, and nothing else of this machine: not even /proc."""
    root = rig.root / "container"
    root.mkdir(exist_ok=True)
    sanitized = b"__asan_init" in rig.binary.read_bytes()  # LeakSanitizer cannot do without /proc.
    setup = f"""
        mount -t tmpfs -o mode=755 root {root}; cd {root}; mkdir -m 1777 tmp; mkdir data opt etc
        for top in usr bin sbin lib lib64; do
            if [ -L /$top ]; then cp -P /$top .
            elif [ -d /$top ]; then mkdir $top; mount --bind -o ro /$top $top; fi
        done
        cp -r /etc/alternatives /etc/ld.so.cache etc; cp -r {rig.binary} {rig.root}/lib opt
        mount --bind {"-o ro" if read_only else ""} {rig.mnt} data
        {"mkdir proc; mount -t proc proc proc" if sanitized else ""}
        exec chroot --userspec {uid}:{uid} --groups {uid} . /bin/sh -ec "$0" """
    environment = {"PATH": f"/opt:{os.environ['PATH']}", "PYTHONPATH": "/opt/lib"}
    return run("unshare", "--mount", "--propagation", "private", "sh", "-ec", setup, script, env=environment)


TRAIN = """
import glob, os, tierfs
with tierfs.hold("/data/sets/d@v1") as holding:
    samples = sorted(glob.glob("/data/sets/d@v1/*"))
    assert holding and {tierfs.where(path).tier for path in samples} == {"hot"}
    total = sum(sum(open(path, "rb").read()) for path in samples)
with open("/data/runs/model.tmp", "w") as model:
    model.write(f"{total} by {os.getuid()}")
os.rename("/data/runs/model.tmp", "/data/runs/model")
assert not tierfs.where("/data/runs/model").flushed
assert tierfs.flush("/data/runs/model") and tierfs.where("/data/runs/model").flushed
"""


def test_a_whole_job_as_a_user_who_has_only_the_mount(rig):
    samples = files("sets/d", 6)
    mount(rig, samples, writeback_delay=NEVER)
    give(rig / "runs", ALICE)
    rig.tierfs("dataset", "create", rig / "sets/d", "v1")
    assert not on_hot(rig, "sets")
    (rig.root / "lib/train.py").write_text(TRAIN)
    output = in_container(rig, ALICE, f"""
        test ! -e {rig.root}
        tierfs dataset list /data
        tierfs dataset request --id job /data/sets/d@v1
        tierfs dataset run /data/sets/d@v1 -- /usr/bin/python3 /opt/lib/train.py
        tierfs dataset release --id job /data/sets/d@v1
        echo done > /data/runs/log
        tierfs flush /data/runs""").stdout
    assert "sets/d@v1" in output
    assert holders(rig)["requests"] == []
    rig.kill()  # The node goes away.
    assert rig.cold.read("runs/model") == f"{sum(map(sum, samples.values()))} by {ALICE}".encode()
    assert rig.cold.read("runs/log") == b"done\n"


@once
def test_commands_work_on_a_read_only_mount_and_root_in_a_container_is_a_user(rig):
    mount(rig, files("d", 2) | files("e", 2), options=["ro"])
    in_container(rig, ALICE, """
        tierfs promote /data/d; tierfs pin /data/e; tierfs explain /data/e; tierfs refresh /data
        tierfs flush /data; /usr/bin/python3 -c 'import tierfs; assert tierfs.pin("/data/d")'""", True)
    assert held(rig) == {ALICE: 4}
    refusal = in_container(rig, 0, "tierfs pin /data/d; ! tierfs policy set /data hot.capacity=1G").stderr
    assert "outside any container" in refusal and held(rig) == {0: 2, ALICE: 4}


def mount_with_a_private_tree(rig):
    """Bob's secrets lie in his home, and inside a tree that all may read."""
    mount(rig, {"bob/secret/f": b"secret", "d/open": b"open", "d/closed/secret": pattern(1, 70 * KIB),
                "d/secret-too": pattern(2, 70 * KIB)}, writeback_delay=NEVER)
    give(rig / "bob", BOB, 0o700)
    give(rig / "d/closed", BOB, 0o700)
    (rig / "d/secret-too").chmod(0o600)
    trees = "bob", "bob/secret", "d"
    freezing = [rig.spawn(rig.binary, "dataset", "create", rig / tree, "v1") for tree in trees]
    assert [child.wait() for child in freezing] == [0] * 3


@once
def test_each_command_on_the_private_tree_of_another(rig):
    mount_with_a_private_tree(rig)
    by(BOB, rig, "pin", rig / "bob/secret", rig / "d/closed/secret")
    by(BOB, rig, "dataset", "request", "--id", "secret", rig / "bob/secret@v1")
    by(BOB, rig, "dataset", "request", "--id", "secret", rig / "bob@v1")
    rig.tierfs("policy", "set", rig.mnt, "rule.r.match=bob/secret/**", "rule.r.priority=1")
    before = rig.tiers(), held(rig)
    out = rig.root / "reports/bundle"

    for tree in "bob", "bob/secret":
        version = rig / f"{tree}@v1"
        tries = [[command, path] for command in ["flush", "refresh", "explain", "promote", "demote", "pin"]
                 for path in [rig / tree, version]]
        tries += [["dataset", command, version]
                  for command in ["show", "verify", "request", "release", "delete"]]
        tries += [["unpin", rig / tree], ["dataset", "list", rig / tree], ["dataset", "diff", version, "v1"],
                  ["dataset", "create", rig / tree, "v2"], ["dataset", "export", version, out],
                  ["dataset", "run", version, "--", "true"]]
        for words in tries:
            result = by(ALICE, rig, *words, expect=1)
            assert not result.stdout and (tree != "bob" or "secret" not in result.stderr), words
            assert any(why in result.stderr for why in ["denied", "another user", "someone else"]), words
    assert not out.exists()

    for words in [["policy", "show"], ["policy", "show", "--json"], ["dataset", "list"], ["unpin"]]:
        assert "secret" not in said(by(ALICE, rig, *words, rig.mnt))
    assert [row["dataset"] for row in map(json.loads, by(
        ALICE, rig, "dataset", "list", "--json", rig.mnt).stdout.splitlines())] == ["d"]
    assert "bob/secret" in by(BOB, rig, "policy", "show", rig.mnt).stdout
    assert (rig.tiers(), held(rig)) == before

    guess = f"""
fd = os.open(".tierfs-control", os.O_RDONLY)
own = json.loads(os.getxattr(".", "system.tierfs.pass"))["pass"]
for passes in [], [own], [{json.loads(os.getxattr(rig / "bob/secret/f", "system.tierfs.pass"))["pass"]}]:
    try:
        tierfs._control._converse(
            fd, dict(order="explain", inodes=[{(rig / "bob/secret/f").stat().st_ino}], passes=passes), None)
    except tierfs.Error as error:
        print(error)"""
    assert python(ALICE, rig, guess).stdout.count("without its pass") == 3


@once
def test_a_command_on_a_tree_passes_over_what_the_user_may_not_read(rig):
    mount_with_a_private_tree(rig)
    for path in rig / "d", rig / "d@v1":
        row = json.loads(by(ALICE, rig, "explain", "--json", path).stdout)
        assert (row["files"], row["tiers"]["cold"]["bytes"]) == (1, 4)
        for shard in [], ["--shard", "0/1"]:
            assert "1 file (4 B)" in by(ALICE, rig, "promote", "-n", *shard, path).stdout
    for command in "show", "list":
        row = json.loads(by(ALICE, rig, "dataset", command, "--json",
                            rig / ("d@v1" if command == "show" else "d")).stdout)
        assert (row["files"], row["bytes"]) == (1, 4)
    assert "secret" not in said(by(ALICE, rig, "dataset", "verify", "-v", rig / "d@v1"))
    by(ALICE, rig, "pin", rig / "d")
    by(ALICE, rig, "dataset", "request", rig / "d@v1")
    assert on_hot(rig, "d") == ["open"]
    rig.promote("d")
    rig.demote("d")
    assert on_hot(rig, "d") == ["open"], "her pin holds nothing else"

    give(rig.root / "out", ALICE)
    bundle = rig.root / "out/d.tar.zst"
    assert "left out" in by(ALICE, rig, "dataset", "export", rig / "d@v1", bundle).stderr
    assert (bundle.stat().st_uid, bundle.stat().st_mode & 0o777) == (ALICE, 0o600)
    assert "secret" not in run("zstd", "-dc", bundle).stdout
    assert "data/open" in run("tar", "-tf", bundle).stdout
    assert "exists already" in rig.tierfs("dataset", "import", bundle, rig.mnt, expect=1).stderr
    assert "denied" in by(ALICE, rig, "dataset", "export", rig / "d@v1", rig.root / "no", expect=1).stderr

    rig.cold.put({"d/closed/secret2": b"2", "d/new": b"new"})
    assert "1 added" in by(ALICE, rig, "refresh", rig / "d").stderr
    (rig / "d/closed/secret3").write_bytes(bytes(MIB))
    (rig / "d/plain").write_bytes(b"plain")
    assert "1 file (5 B)" in by(ALICE, rig, "flush", rig / "d").stderr
    block(rig, "d/closed")
    (rig / "d/closed/secret4").touch()
    failure = by(ALICE, rig, "flush", rig / "d", expect=1).stderr
    assert "log" in failure and "secret" not in failure and "secret4" in rig.log()
    assert "secret4" in by(BOB, rig, "flush", rig / "d/closed", expect=1).stderr


@once
def test_a_flush_does_not_name_a_link_in_a_closed_directory(rig):
    mount(rig, {"closed/secret": b"old", "open/other": b""}, writeback_delay=NEVER)
    give(rig / "closed", BOB, 0o700)
    os.link(rig / "closed/secret", rig / "open/shared")
    rig.flush()
    block(rig, "closed")
    (rig / "open/shared").write_bytes(b"new")
    assert "secret" not in said(by(ALICE, rig, "flush", rig / "open/shared", expect=1))
    assert "secret" in said(by(BOB, rig, "flush", rig / "open/shared", expect=1))


@once
def test_one_users_flush_neither_names_nor_hides_the_undone_change_of_another(rig):
    cold = Refusing(rig)
    mount(rig, {"bob/secret": b"secret"}, writeback_delay=NEVER)
    give(rig / "bob", BOB, 0o700)
    rig.flush()
    cold.allow_only()
    (rig / "bob/secret").unlink()
    hers = by(ALICE, rig, "flush", rig.mnt, expect=1).stderr
    assert "undone" in hers and "secret" not in hers
    assert "removing bob/secret was undone" in by(BOB, rig, "flush", rig / "bob", expect=1).stderr
    cold.lift()


@once
def test_users_demote_freeze_and_delete_what_they_own(rig):
    mount(rig, files("a", 2) | files("b", 1))
    give(rig / "a", ALICE)
    os.chown(rig / "a/01", BOB, BOB)
    rig.promote()
    assert "another user" in by(ALICE, rig, "demote", rig / "b", expect=1).stderr
    assert "1 file is left alone" in by(ALICE, rig, "demote", rig / "a").stderr
    assert on_hot(rig, "a") == ["01"]

    assert "another user" in by(BOB, rig, "dataset", "create", rig / "a", "v1", expect=1).stderr
    by(ALICE, rig, "dataset", "create", rig / "a", "v1")
    (rig / "a/01").chmod(0o600)
    assert "may not read" in by(ALICE, rig, "dataset", "create", rig / "a", "v2", expect=1).stderr
    version = rig / "a@v1"
    by(BOB, rig, "dataset", "request", "--id", "his", version)
    rig.remount()
    assert "holds it" in by(ALICE, rig, "demote", rig / "a", expect=1).stderr
    assert "held by a request" in by(ALICE, rig, "explain", version / "00").stdout
    by(ALICE, rig, "dataset", "release", "--id", "his", version, expect=1)
    by(ALICE, rig, "dataset", "release", "--all", version)
    assert "is requested" in by(ALICE, rig, "dataset", "delete", version, expect=1).stderr
    assert [(row["uid"], row["id"]) for row in holders(rig)["requests"]] == [(BOB, "his")]
    rig.tierfs("dataset", "release", "--all", version)
    assert "someone else" in by(BOB, rig, "dataset", "delete", version, expect=1).stderr
    by(ALICE, rig, "dataset", "delete", version)
    assert not version.exists()


def commands_running(rig):
    tasks = f"/proc/{rig.peek()['pid']}/task"
    return run("sh", "-c", f"cat {tasks}/*/comm", expect=None).stdout.split().count("order")


@pytest.mark.s3_only
def test_a_flush_waits_out_an_outage_and_a_restart_and_ends_with_its_caller(rig, proxy):
    mount(rig, {"f": b"f"}, writeback_delay=NEVER)
    give(rig / "a", ALICE)
    rig.flush()
    (rig / "a/model").write_bytes(b"model")
    proxy.set(outage=True)
    program = f"import sys; sys.path[0] = '{rig.root}/lib'; import tierfs; tierfs.flush('{rig.mnt}/a')"
    command = [rig.binary, "flush", rig / "a"]
    doomed, *patient = (rig.spawn(*words, **as_user(ALICE))
                        for words in [command, command, [sys.executable, "-c", program]])
    wait_for(lambda: commands_running(rig) == 3, "the commands to start")
    assert (rig / "a/model").read_bytes() == b"model"
    assert "TimeoutError" in python(ALICE, rig, "tierfs.flush('a', timeout=0.2)", expect=1).stderr
    doomed.kill()
    assert doomed.wait() == -signal.SIGKILL
    wait_for(lambda: commands_running(rig) == 2, "those without a caller to be cancelled")
    rig.kill_worker()
    wait_for(lambda: commands_running(rig) == 2, "the others to be given again")
    proxy.set(outage=False)
    assert [child.wait() for child in patient] == [0, 0]
    assert rig.cold.read("a/model") == b"model"


@once
def test_run_under_sudo_runs_the_command_as_the_user(rig):
    mount(rig, {"d/f": b"f"})
    rig.tierfs("dataset", "create", rig / "d", "v1")
    words = [rig.binary, "dataset", "run", rig / "d@v1", "--", "sh", "-c", "id -ru; id -u; id -G; echo $USER"]
    sudo = rig.environment | {"SUDO_UID": str(NOBODY), "SUDO_GID": str(NOBODY), "USER": "root"}
    assert run(*words, env=sudo, extra_groups=[0]).stdout.split() == [str(NOBODY)] * 3 + ["nobody"]
    assert run(*words, env=sudo, **as_user(ALICE)).stdout.split()[:3] == [str(ALICE)] * 3
    assert run(*words, env=rig.environment).stdout.split()[0] == "0"
    assert not run(*words, env=sudo | {"SUDO_UID": "x"}, expect=127).stdout
    assert holders(rig)["requests"] == []


@once
def test_the_python_commands(rig):
    mount(rig, files("a", 2) | files("big", 9))
    (rig.root / "plain").write_text("plain")
    python(ALICE, rig, f"""
def raises(kind, call, *arguments):
    try:
        call(*arguments)
    except kind as error:
        return str(error)
    raise AssertionError(call)

assert tierfs.where("a/00") == tierfs.Where("cold", True, {FILE}, 0)
assert tierfs.promote(b"a/00") and tierfs.where("a/00").tier == "hot"
assert tierfs.pin("a", "big/00", seconds=60) and tierfs.unpin("big")
assert "limits.user_hold" in raises(tierfs.Error, tierfs.pin, "big")
assert "no version" in raises(tierfs.Error, tierfs.hold("a@v9").__enter__)
raises(FileNotFoundError, tierfs.flush, "a/missing")
raises(tierfs.Error, tierfs.where, "a")
for path in "../plain", "../missing/too", "../hot/index":
    assert not any(call(path) for call in [tierfs.flush, tierfs.promote, tierfs.pin, tierfs.where])
    with tierfs.hold(path + "@v1") as holding:
        assert not holding""")
    assert [(row["pin"], row["expires_in_s"] <= 60) for row in holders(rig)["pins"]] == [("a/", True)]


@once
def test_an_imported_version_is_found_by_listing(rig, make_nodes):
    mount(rig, {"d/f": b"f"})
    rig.tierfs("dataset", "create", rig / "d", "v1")
    rig.tierfs("dataset", "export", rig / "d@v1", rig.root / "bundle")
    assert os.listdir(rig.mnt) == ["d"]
    rig.tierfs("dataset", "delete", rig / "d@v1")
    shutil.rmtree(rig / "d")
    rig.flush()
    _, running, fresh = make_nodes(3)
    running.mount()
    assert os.listdir(rig.mnt) == os.listdir(running.mnt) == []

    rig.tierfs("dataset", "import", rig.root / "bundle", rig.mnt)
    running.refresh()
    fresh.mount()
    for node in rig, running, fresh:
        assert run("find", node.mnt, "-type", "f", "-printf", "%P", **as_user(ALICE)).stdout == "d@v1/f"
    assert "1 B in the cold" in said(by(ALICE, rig, "explain", rig / "d@v1/f"))
    assert json.loads(rig.tierfs("explain", "--json", rig / "d@v1").stdout)["tiers"]["cold"]["files"] == 1
    rig.remount()
    assert os.listdir(rig.mnt) == ["d@v1"]
    rig.tierfs("dataset", "delete", rig / "d@v1")
    assert os.listdir(rig.mnt) == []
