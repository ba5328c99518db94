"""A small mount, and ordinary users who give it commands."""

import json
import os
import shlex
import shutil
import sys

from support import KIB, MIB, REPOSITORY, as_user, pattern, run

ALICE, BOB, CAROL = 4001, 4002, 4003
FILE = 256 * KIB


def files(folder, count):
    return {f"{folder}/{number:02}": pattern(f"{folder}{number}", FILE) for number in range(count)}


def mount(rig, tree, **settings):
    """Hot has room for 32 files: 8 for each user, and 16 for all."""
    rig.share_binary()
    shutil.copytree(REPOSITORY / "tools/python/tierfs", rig.root / "lib/tierfs")
    rig.mount(tree, **{"hot": 8 * MIB, "warm": None, "prefetch": False} | settings)


def give(path, uid, mode=0o755):
    path.mkdir(exist_ok=True)
    for each in [path, *path.rglob("*")]:
        os.chown(each, uid, uid)
    path.chmod(mode)


def by(uid, rig, *words, **options):
    return rig.tierfs(*words, **as_user(uid) | options)


def run_with_fuse(uid, rig, script):
    """Gives the rig's folder to a user, and runs their script there, in a namespace where they may mount."""
    (rig.root / "dev").mkdir()
    run("chown", "-R", f"{uid}:{uid}", rig.root)
    # Some machines keep /dev/fuse for root. This namespace gets a node of its own, as udev would make it.
    device = os.stat("/dev/fuse").st_rdev
    as_root = f"""
        mount -t tmpfs dev dev
        mknod -m 666 dev/fuse c {os.major(device)} {os.minor(device)}
        mount --bind dev/fuse /dev/fuse
        setpriv --reuid {uid} --regid {uid} --clear-groups sh -ec {shlex.quote(script)}"""
    return run("unshare", "--mount", "--propagation", "private", "sh", "-ec", as_root,
               cwd=rig.root, env=rig.environment)


def said(result):
    return result.stdout + result.stderr


def python(uid, rig, program, **options):
    return run(sys.executable, "-c", f"import json, os, tierfs\nos.chdir({str(rig.mnt)!r})\n{program}",
               env=rig.environment | {"PYTHONPATH": str(rig.root / "lib")}, **as_user(uid), **options)


def holders(rig, uid=0):
    return json.loads(by(uid, rig, "policy", "show", "--json", rig.mnt).stdout)


def held(rig):
    return {row["uid"]: row["hot_bytes"] // FILE for row in holders(rig)["users"]}


def on_hot(rig, name):
    return sorted(os.path.basename(path) for path, tier in rig.tiers(name).items() if tier == "hot")


def crowd_out(rig):
    """Writes more than hot holds, which evicts all that may go."""
    for number in range(48):
        with open(rig / f"crowd{number}", "wb") as file:
            file.write(bytes(FILE))
    rig.flush()
