"""Packs as another program sees them, and random trees to pack."""

import contextlib
import os
import random
import shutil
import stat
from pathlib import Path

import pytest

from cold import DirectoryCold
from support import MIB, pattern, run
from test_versions import ask

PART = 32 * MIB


def stored(rig, folder):
    """The names below a folder of .tierfs, in order."""
    if isinstance(rig.cold, DirectoryCold):
        paths = (rig.cold.path / ".tierfs" / folder).rglob("*")
        return sorted(str(path.relative_to(rig.cold.path)) for path in paths if path.is_file())
    pages = rig.cold.client.get_paginator("list_objects_v2").paginate(
        Bucket=rig.cold.bucket, Prefix=f"{rig.cold.PREFIX}.tierfs/{folder}/")
    return [row["Key"].removeprefix(rig.cold.PREFIX) for page in pages for row in page.get("Contents", [])]


def show(rig, version="d@v1"):
    return ask(rig, "show", rig / version)[0]


def join_parts(rig, version="d@v1"):
    """Makes the image as docs/formats.md says to, and has fsck.erofs judge it."""
    if not shutil.which("fsck.erofs"):
        pytest.skip("needs fsck.erofs, from erofs-utils")
    folder, image = show(rig, version)["pack"], rig.root / "image"
    with open(image, "wb") as out:
        for part in stored(rig, folder.removeprefix(".tierfs/").rstrip("/")):
            out.write(rig.cold.read(part))
    checked = run("fsck.erofs", "--extract", image)
    assert not checked.stdout + checked.stderr
    return image


def need_erofs():
    if shutil.which("modprobe"):
        run("modprobe", "-q", "erofs", expect=None)
    if "erofs" not in Path("/proc/filesystems").read_text() or not os.path.exists("/dev/loop-control"):
        pytest.skip("this kernel lacks EROFS or loop devices")


@contextlib.contextmanager
def mounted_by_hand(rig, image):
    need_erofs()
    point = rig.root / "by-hand"
    point.mkdir(exist_ok=True)
    run("mount", "-t", "erofs", "-o", "loop,ro", image, point)
    try:
        yield point
    finally:
        run("umount", point)


def survey(root):
    """All that a version promises of each path. Every name is looked up as well as listed."""
    found, pending = {}, [b""]
    while pending:
        name = pending.pop()
        path = os.fsencode(root) + name
        seen = os.lstat(path)
        if stat.S_ISDIR(seen.st_mode):
            holds = sorted(os.listdir(path))
            pending += [name + b"/" + each for each in holds]
            assert not os.path.lexists(path + b"/,absent")
        else:
            holds = os.readlink(path) if stat.S_ISLNK(seen.st_mode) else Path(os.fsdecode(path)).read_bytes()
            assert seen.st_size == len(holds)
        found[name] = seen.st_mode, seen.st_uid, seen.st_gid, seen.st_mtime_ns, holds
    return found


def random_name(chance):
    kind = chance.randrange(6)
    if kind == 0:  # Around "." and "..", which lie in order among the rest.
        return chance.choice([b"!", b"-", b".-", b".!", b"...", b"..a", b".a", b" ", b"0", b"\x01"])
    alphabet = b"ab.-@ %\t\n\\\x7f\x80\xe9\xff" if kind < 3 else b"abcdefghij0123456789"
    name = bytes(chance.choices(alphabet, k=chance.choice([1, 2, 5, 12, 254, 255])))
    return name if name.strip(b".") else b"dots"


def write_random_tree(root, seed, wide=700, huge=PART + 2 * MIB + 1):
    chance = random.Random(seed)
    folders, paths = [os.fsencode(root)], []
    os.mkdir(root)

    def add(folder, name, kind, size=None):
        path = folder + b"/" + name
        if os.path.lexists(path) or len(path) > 3000:
            return
        paths.append(path)
        if kind == "folder":
            os.mkdir(path)
            folders.append(path)
        elif kind == "link":
            os.symlink(b"t" * chance.choice([1, 30, 2000, 4031, 4032, 4033, 4095]), path)
        else:
            size = chance.choice([0, 1, 4095, 4096, 4097, 16384, 110_000]) if size is None else size
            Path(os.fsdecode(path)).write_bytes(pattern(path, size))

    for _ in range(150):
        add(chance.choice(folders), random_name(chance), chance.choice(["folder", "link", "file", "file"]))
    add(chance.choice(folders), b"huge", "file", huge)
    add(folders[0], b"wide", "folder")
    for _ in range(wide):
        add(folders[-1], random_name(chance), "file", chance.choice([0, 0, 7]))
    for _ in range(60):
        add(folders[-1], b"deep", "folder")
    for path in [*reversed(paths), folders[0]]:
        os.lchown(path, chance.choice([0, 4001, 70000]), chance.choice([0, 4002, 1 << 31]))
        if not os.path.islink(path):
            os.chmod(path, chance.choice([0o644, 0o600, 0o755, 0o4755, 0o1777, 0o2750]))
        mtime_ns = chance.choice([0, -1_500_000_001, 1 << 62, chance.randrange(1 << 60)])
        os.utime(path, ns=(mtime_ns, mtime_ns), follow_symlinks=False)
