"""The mount and a plain directory stay equal under random operations.

TIERFS_MODEL_SEEDS=7,8 (or `random`) and TIERFS_MODEL_STEPS=50000 make other and longer runs.
"""

import contextlib
import json
import os
import random

import pytest

import model
from support import (
    CHUNK, DIRECTORY, assert_same, assert_tree, opened, pattern, read_tree, run, sync_path, write_tree,
)

STEPS = int(os.environ.get("TIERFS_MODEL_STEPS", 2000))
SEEDS = os.environ.get("TIERFS_MODEL_SEEDS", "1").split(",")


def first_tree(chance):
    tree = {}
    for top in "abc":
        for middle in "abc":
            tree[f"{top}/{middle}/a"] = pattern(chance.random(), chance.choice([0, 5000, 70_000]))
            tree[f"{top}/{middle}/b/c"] = pattern(chance.random(), 300)
        tree[f"{top}/d"] = pattern(chance.random(), 2 * CHUNK + 11)
        tree[f"{top}/e"] = DIRECTORY
    return tree


class Run:
    def __init__(self, rig, seed, sections=()):
        self.rig = rig
        self.chance = random.Random(seed)
        self.reference = rig.root / "reference"
        self.chooser = model.Chooser(self.chance, self.reference)
        self.history = []
        self.unsynced = set()  # Inode numbers in the reference.
        self.versions = {}  # What each held when it was made.
        tree = first_tree(self.chance)
        write_tree(self.reference, tree)
        rig.mount(tree, sections=sections, **self.settings())

    def settings(self):
        """Empty if the rig keeps the shipped ones. It draws anyway, so a seed gives the same steps."""
        delay = self.chance.choice(["1ms", "50ms", "1h"])
        return {"options": ["no_scan"], "writeback_delay": delay} if self.rig.mount_defaults else {}

    def operate(self):
        function, arguments = self.chooser.operation()
        self.history.append(f"{function.__name__}{tuple(arguments)}")
        expected = model.apply(self.reference, function, arguments)
        assert_same(model.apply(self.rig.mnt, function, arguments), expected, self.history[-1])
        if function not in (model.read, model.attributes, model.listing, model.xattrs):
            for name in arguments:
                if isinstance(name, model.Name):
                    with contextlib.suppress(OSError):
                        self.unsynced.add((self.reference / name).lstat().st_ino)

    def write_late(self):
        """A file is opened for writing while it is cold, and much may happen to it before the write."""
        name = self.chooser.file()
        if (self.reference / name).is_symlink() or not (self.reference / name).is_file():
            return
        self.history.append(f"flush and demote /{name}, and open it O_RDWR")
        self.rig.flush(name)
        self.rig.demote(name, expect=None)
        with opened(self.rig / name, os.O_RDWR) as ours, opened(self.reference / name, os.O_RDWR) as theirs:
            for _ in range(self.chance.randrange(20)):
                self.operate()
            if self.chance.random() < 0.5:
                self.flush()
            offset = self.chooser.size()
            self.history.append(f"write to that handle at {offset}, and read it all")
            for fd in ours, theirs:
                os.pwrite(fd, b"late", offset)
            assert_same(os.pread(ours, 8 * CHUNK, 0), os.pread(theirs, 8 * CHUNK, 0), name)
            self.unsynced.add(os.fstat(theirs).st_ino)

    def scatter(self):
        """A large file's chunks come to lie on both tiers, and leave again, while it is open."""
        name = self.chooser.existing(lambda path: path.is_file() and path.lstat().st_size > 2 * CHUNK)
        if (self.reference / name).is_symlink() or not (self.reference / name).is_file():
            return
        self.history.append(f"flush and demote /{name}, and open it")
        self.rig.flush(name)
        self.rig.demote(name, expect=None)
        with opened(self.rig / name) as ours, opened(self.reference / name) as theirs:
            for _ in range(6):
                offset, to = self.chance.randrange(3 * CHUNK), self.chance.choice(["warm", "warm", "cold"])
                self.history.append(f"read that handle at {offset}, and demote /{name} to {to}")
                os.posix_fadvise(ours, 0, 0, os.POSIX_FADV_DONTNEED)
                assert_same(os.pread(ours, 9000, offset), os.pread(theirs, 9000, offset), name)
                self.operate()
                if self.chance.random() < 0.5:
                    self.rig.demote(name, to=to, expect=None)

    def order(self, command, **options):
        name = self.chooser.existing(lambda path: not path.is_symlink())
        if not (self.reference / name).exists() or self.chance.random() < 0.2:
            name = ""
        self.history.append(f"tierfs {command} /{name} {options}")
        getattr(self.rig, command)(name, **options)

    def promote(self):
        self.rig.wait_closed()
        rows = map(json.loads, self.rig.tierfs("where", "-r", "--json", self.rig.mnt).stdout.splitlines())
        if any(row["tier"] == "warm" and not row["flushed"] for row in rows):
            self.flush()  # A file that was changed on warm cannot rise until then.
        self.order("promote", to=self.chance.choice(["hot", "warm"]))

    def demote(self):
        self.rig.wait_closed()  # Or its flush may leave a file unsealed, and so unable to move.
        self.order("demote", to=self.chance.choice(["warm", "cold"]))

    def refresh(self):
        self.order("refresh")

    def flush_part(self):
        self.order("flush")

    def flush(self):
        self.history.append("tierfs flush /, then compare the cold tier")
        self.rig.flush()
        assert_tree(self.rig.cold.tree(), read_tree(self.reference))

    def remount(self):
        settings = self.settings()
        self.history.append(f"remount with {settings}")
        self.rig.remount(**settings)

    def drain(self):
        """Of a tier's three drives, one is left to rest until the next time, and the order changes."""
        tier = self.chance.choice(["hot", "warm"])
        drives = self.rig.drives[tier]
        for path in drives:
            self.rig.tierfs("drain", "--undo", path, self.rig.mnt)
        self.chance.shuffle(drives)
        self.history.append(f"tierfs drain {drives[0].name}")
        self.rig.wait_closed()
        self.rig.tierfs("drain", drives[0], self.rig.mnt)
        assert not self.rig.drive(drives[0])["files"]

    def crash(self):
        self.history.append("fsync what changed, SIGKILL, mount")
        for path in sorted(self.reference.rglob("*")):
            if path.lstat().st_ino in self.unsynced and not path.is_symlink():
                sync_path(self.rig / path.relative_to(self.reference))
        sync_path(self.rig.mnt)
        self.unsynced.clear()
        assert self.rig.peek()["restarts"] == 0, "the worker died by itself"
        self.rig.kill()
        self.rig.mount()

    def freeze(self):
        """Each takes three seconds, so there are few."""
        name = self.chooser.directory()
        if len(self.versions) < 1 + STEPS // 2000 and name and not (self.reference / name).is_symlink() \
                and (self.reference / name).is_dir():
            version = f"v{len(self.history)}"
            self.history.append(f"tierfs dataset create /{name} {version}")
            self.rig.wait_closed()
            self.rig.tierfs("dataset", "create", self.rig / name, version)
            self.versions[f"{name}@{version}"] = read_tree(self.reference / name)

    def compare_versions(self):
        for name, tree in self.versions.items():
            above = self.reference / os.path.dirname(name)
            if above.is_dir() and above.resolve() == above:
                assert_tree(read_tree(self.rig / name), tree)

    def compare(self):
        self.history.append("compare the trees")
        self.compare_versions()
        expected = read_tree(self.reference)
        assert_tree(read_tree(self.rig.mnt), expected)
        for name in expected:
            for look in model.attributes, model.xattrs:
                seen, wanted = (model.apply(root, look, [model.Name(name)])
                                for root in (self.rig.mnt, self.reference))
                assert_same(seen, wanted, name)

    def go(self, steps):
        weights = {self.operate: 940, self.promote: 12, self.demote: 14, self.refresh: 10, self.flush_part: 8,
                   self.flush: 5, self.remount: 3, self.crash: 4, self.compare: 4, self.freeze: 4,
                   self.write_late: 5, self.scatter: 4}
        weights |= {self.drain: 8} if self.rig.drives else {}
        for _ in range(steps):
            self.chance.choices(list(weights), list(weights.values()))[0]()
        while not self.versions:  # A short run may have drawn none.
            self.operate()
            self.freeze()
        self.compare()
        self.flush()
        assert self.rig.status()["conflicts"] == 0
        self.history.append("mount with empty flash")
        self.rig.umount()
        self.rig.wipe("hot", "warm")
        self.rig.mount()
        assert_tree(read_tree(self.rig.mnt), read_tree(self.reference))
        self.history.append("remove everything, and read the versions with an empty index")
        run("find", self.rig.mnt, "-mindepth", 1, "-delete")
        self.rig.flush()
        self.rig.umount()
        self.rig.wipe("hot", "warm")
        self.rig.mount()
        assert self.versions
        for name, tree in self.versions.items():
            (self.rig / name).parent.mkdir(parents=True, exist_ok=True)
            assert_tree(read_tree(self.rig / name), tree)


@pytest.mark.also_with_defaults
@pytest.mark.timeout(120 + STEPS // 10)
@pytest.mark.parametrize("seed", SEEDS)
def test_the_mount_matches_a_plain_directory(rig, seed):
    match_a_directory(rig, seed)


@pytest.mark.once
@pytest.mark.timeout(120 + STEPS // 10)
@pytest.mark.parametrize("seed", SEEDS)
def test_so_does_a_node_of_a_cluster(rig, seed):
    (rig.root / "shared").mkdir()
    match_a_directory(rig, seed, {
        "shared": {"path": rig.root / "shared", "capacity": "16M"},
        "rule some": {"match": "{/a,/c/*/b,/e}", "consistency": "shared"},
        "rule all": {"match": "**", "refresh": "1s"},
        "limits": {"refresh_rate": 200},
    })


@pytest.mark.once
@pytest.mark.timeout(120 + STEPS // 10)
@pytest.mark.parametrize("seed", SEEDS)
def test_so_do_tiers_of_three_drives(rig, seed):
    rig.spread()
    match_a_directory(rig, seed, {"warm": {"compress": "auto"}})


def match_a_directory(rig, seed, sections=()):
    seed = random.getrandbits(32) if seed == "random" else int(seed)
    trial = Run(rig, seed, sections)
    try:
        trial.go(STEPS)
    except BaseException:
        print(*trial.history, sep="\n")
        print(f"To repeat: TIERFS_MODEL_SEEDS={seed} TIERFS_MODEL_STEPS={STEPS}")
        raise
