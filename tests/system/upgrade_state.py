"""One of everything that a mount stores, and what a user must see of it after an upgrade."""

import contextlib
import json
import os
import shutil
import stat

from cold import DirectoryCold
from rig import NEVER
from support import (
    CHUNK, DIRECTORY, EXCHANGE, KIB, MIB, Link, assert_same, assert_tree, opened, pattern, read_range,
    read_tree, records, rename2, wait_for, write_synced, write_tree,
)

ODD = "odd \u00e9%41\t+name"
LARGE = pattern("large", 24 * CHUNK)
PART = slice(11 * CHUNK, 11 * CHUNK + 4 * KIB)
PIN_S = 3 * 24 * 3600


def files(*names, size=5000):
    return {name: pattern(name, size) for name in names}


def below(folder, tree):
    return {name.removeprefix(f"{folder}/"): value for name, value in tree.items()
            if name.startswith(f"{folder}/")}


COLD = files(
    "hot/small", "warm/plain", "cold/unread", "unlisted/deep/file", "pinned/tree/a", "pinned/file",
    "queued/renamed", "queued/removed", "queued/replaced", "queued/left", "queued/right", "queued/chmod",
    "queued/folder/sub/file", "queued/gone/file", "set/same", "set/overwritten", "set/removed",
    "set/sub/moved",
) | files("hot/chunks", "queued/patched", "queued/cut", "shared/file", size=2 * CHUNK + 5) | {
    "hot/empty": b"", "warm/text": records("text", MIB + 123), "partial/large": LARGE, "hollow": DIRECTORY,
}


def ask(rig, *words, **options):
    return [json.loads(line) for line in rig.tierfs(*words, "--json", **options).stdout.splitlines()]


def attributes(path):
    seen = path.lstat()
    return {
        "mode": stat.filemode(seen.st_mode), "owner": (seen.st_uid, seen.st_gid), "inode": seen.st_ino,
        "device": seen.st_rdev,
        "xattrs": {name: os.getxattr(path, name, follow_symlinks=False)
                   for name in os.listxattr(path, follow_symlinks=False)},
    } | ({} if stat.S_ISDIR(seen.st_mode) else
         {"size": seen.st_size, "links": seen.st_nlink, "mtime_ns": seen.st_mtime_ns})


def times(path):
    seen = path.lstat()
    return seen.st_atime_ns, seen.st_mtime_ns, seen.st_ctime_ns


def shows_the_cold_directorys_mtime(rig, name):
    """Every node shows that one, where the release showed a time of its own."""
    shown = (rig / name).lstat()
    if not stat.S_ISDIR(shown.st_mode):
        return False
    if isinstance(rig.cold, DirectoryCold):
        return shown.st_mtime_ns == (rig.cold.path / name).lstat().st_mtime_ns
    marker = rig.cold.client.head_object(Bucket=rig.cold.bucket, Key=f"{rig.cold.PREFIX}{name}/")
    return int(shown.st_mtime) == int(marker["LastModified"].timestamp())


def totals(status):
    """The counts that the index keeps."""
    wanted = {"files", "directories", "bytes", "unlisted_directories", "unflushed_files", "unflushed_bytes",
              "queued_changes", "used_bytes", "compressed_files", "compressed_plain_bytes", "saved_bytes"}
    return [{name: part[name] for name in wanted & part.keys()} for part in [status, *status["tiers"]]]


def read_uncached(path, part=slice(0, 64 * MIB)):
    """The kernel's cache outlives a restart, and would answer for the new worker."""
    with opened(path) as fd:
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        return os.pread(fd, part.stop - part.start, part.start)


def fetched(rig):
    status = rig.peek()
    return {"cold_bytes": rig.tier("cold")["read_bytes"], "shared_chunks": status["shared"]["hits"]}


def versions(rig):
    """Less what reading a version changes."""
    return {f"{row['dataset']}@{row['version']}": row | {"last_used_s": None}
            for row in ask(rig, "dataset", "list", rig.mnt)}


def policy(rig):
    shown, = ask(rig, "policy", "show", rig.mnt)
    return ({row["name"]: row["value"] for row in shown["settings"] if row["origin"] == "policy set"},
            {row["pin"]: (row["tier"], row["expires_in_s"] and round(row["expires_in_s"] / PIN_S, 1))
             for row in shown["pins"]})


class State:
    """`tree` is what the mount must show, less the special files, and `frozen` the same for each version."""

    def __init__(self, rig):
        self.rig = rig
        self.tree = dict(COLD)
        self.frozen = {}
        (rig.root / "shared").mkdir()
        self.shared = {"path": rig.root / "shared", "capacity": "1G", "timeout": "30s"}
        self.settings = {"writeback_delay": NEVER, "options": ["no_scan"], "sections": {
            "warm": {"compress": "auto"}, "shared": self.shared,
            "rule scratch": {"match": "*.tmp", "writeback_delay": "never"},
        }}

    def write(self, tree):
        write_tree(self.rig.mnt, tree)
        self.tree |= tree

    def rename(self, old, new):
        (self.rig / old).rename(self.rig / new)
        for name in [name for name in self.tree if f"{name}/".startswith(f"{old}/")]:
            self.tree[new + name.removeprefix(old)] = self.tree.pop(name)

    def remove(self, name):
        (self.rig / name).unlink()
        del self.tree[name]

    def link(self, old, new):
        os.link(self.rig / old, self.rig / new)
        self.tree[new] = self.tree[old]

    def freeze(self, folder, name, *flags):
        self.rig.wait_closed()
        self.rig.tierfs("dataset", "create", self.rig / folder, name, *flags)
        self.frozen[f"{folder}@{name}"] = below(folder, self.tree)

    # Storing

    def store_metadata(self, folder):
        rig, name = self.rig, f"{folder}/{ODD}"
        self.write(files(name) | {f"{folder}/symlink": Link(ODD), f"{folder}/private": DIRECTORY})
        os.chown(rig / name, 1234, 5678)
        os.chmod(rig / name, 0o640)
        os.utime(rig / name, ns=(1_400_000_000_987_654_321, 1_500_000_000_123_456_789))
        os.chmod(rig / folder / "private", 0o710)
        self.link(name, f"{folder}/private/second")
        os.setxattr(rig / name, "user.large", pattern("xattr", 65536))
        os.setxattr(rig / name, "user.empty", b"")
        os.setxattr(rig / folder, "user.on a directory", b"\0\xff")
        os.mkfifo(rig / folder / "fifo", 0o620)
        os.mknod(rig / folder / "null", stat.S_IFCHR | 0o600, os.makedev(1, 3))
        self.special |= {f"{folder}/fifo": "special p", f"{folder}/null": "special c"}

    def store_versions(self):
        rig = self.rig
        self.write({"set/symlink": Link("same"), "set/written": b"written"})
        self.freeze("set", "v1", "-m", "first 100%")
        self.write({"set/overwritten": b"second"})
        self.remove("set/removed")
        self.rename("set/sub", "set/other")
        self.freeze("set", "v2")
        self.tree["set/other"] = DIRECTORY
        for name in "v1", "v2":
            assert_tree(read_tree(rig / f"set@{name}"), self.frozen[f"set@{name}"])

    def store_flushed(self):
        rig = self.rig
        self.special = {}
        rig.mount(COLD, **self.settings)
        self.store_metadata("flushed")
        rig.promote("hot")
        rig.promote("warm", to="warm")
        wait_for(lambda: "compressed_bytes" in rig.where("warm/text"), "the text to be compressed")
        rig.promote("shared", to="shared")
        rig.tierfs("pin", rig / "pinned/file")
        rig.tierfs("pin", "--to", "warm", "--for", f"{PIN_S}s", rig / "pinned/tree")
        rig.tierfs("policy", "set", rig.mnt, "warm.capacity=48M", "limits.daily_egress=1T",
                   "rule.logs.match=*.log", "rule.logs.never=hot")
        assert_same(read_range(rig / "partial/large", PART.start, 4 * KIB), LARGE[PART])
        (rig / "hot/small").read_bytes()
        rig.wait_closed()
        rig.flush()

    def store_queued(self):
        rig = self.rig
        self.store_metadata("unflushed")
        self.write({"queued/replaced": b"replaced", "new/empty": b"", "new/on-warm.log": b"log",
                    "new/scratch.tmp": b"scratch"} | files("new/chunks", size=3 * CHUNK + 1))
        with opened(rig / "queued/patched", os.O_WRONLY) as fd:
            os.pwrite(fd, b"patch", CHUNK)
        old = self.tree["queued/patched"]
        self.tree["queued/patched"] = old[:CHUNK] + b"patch" + old[CHUNK + 5:]
        os.truncate(rig / "queued/cut", 100)
        self.tree["queued/cut"] = self.tree["queued/cut"][:100]
        self.rename("queued/renamed", "new/renamed")
        self.rename("queued/folder", "new/folder")
        rename2(rig / "queued/left", rig / "queued/right", EXCHANGE)
        self.tree |= {"queued/left": COLD["queued/right"], "queued/right": COLD["queued/left"]}
        self.remove("queued/removed")
        shutil.rmtree(rig / "queued/gone")
        del self.tree["queued/gone/file"]
        (rig / "queued/chmod").chmod(0o600)
        write_synced(rig / "new/synced", b"synced")
        self.tree["new/synced"] = b"synced"
        rig.wait_closed()

    def store_everything(self):
        rig = self.rig
        self.store_flushed()
        self.store_versions()
        rig.tierfs("dataset", "request", "--for", "3d", "--id", "job-7", rig / "set@v1")
        rig.tierfs("backup", rig.mnt)
        self.write({"set/written": b"not yet kept"})
        self.store_queued()
        rig.remount()  # Heat and counts are saved, and the rest of the index is in tables as well as its log.
        self.write({"new/last": b"last"})
        rig.wait_closed()
        self.note()

    def note(self):
        """Records what the program that stored it all says of it."""
        rig = self.rig
        listed = [name for name in self.tree | self.special if not name.startswith("unlisted/")]
        names = {*listed, *map(os.path.dirname, listed)}
        self.attributes = {name: attributes(rig / name) for name in names}
        self.times = {name: times(rig / name) for name in names}
        self.listings = {name: os.listdir(rig / name) for name in ("new", "queued", "unflushed")}
        regular = [name for name in listed if isinstance(self.tree.get(name), bytes)]
        self.places = dict(zip(regular, ask(rig, "where", *(rig / name for name in regular))))
        self.policy, self.versions, self.status = policy(rig), versions(rig), rig.status()

        assert self.status["unflushed_files"] >= 9 and self.status["unlisted_directories"]
        assert rig.cold.read("queued/removed") and not rig.cold.read("new/renamed")
        assert 0 < self.places["partial/large"]["local_bytes"] < len(LARGE)
        assert [self.places[name]["tier"] for name in ("shared/file", "new/on-warm.log")] == ["cold", "warm"]
        assert [len(part) for part in self.policy] == [4, 2] and self.versions["set@v1"]["requests"]

    # Checking

    @contextlib.contextmanager
    def holding_files(self):
        """Keeps a file of each kind open for a with block, and reads them at its end."""
        names = ["hot/chunks", "warm/plain", "warm/text", "partial/large", "new/chunks", "queued/patched"]
        with contextlib.ExitStack() as stack:
            handles = {name: stack.enter_context(opened(self.rig / name)) for name in names}
            yield
            for name, fd in handles.items():
                os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
                assert_same(os.pread(fd, len(LARGE) + 1, 0), self.tree[name], name)
        self.rig.wait_closed()

    def check_index(self):
        rig = self.rig
        assert rig.status()["node"] == self.status["node"]
        assert totals(rig.status()) == totals(self.status)
        for name, before in self.attributes.items():
            assert attributes(rig / name) == before, name
            assert times(rig / name) == self.times[name] or shows_the_cold_directorys_mtime(rig, name), name
        for name, before in self.listings.items():
            assert os.listdir(rig / name) == before, "the order has changed"
        now = ask(rig, "where", *(rig / name for name in self.places))
        for before, after in zip(self.places.values(), now, strict=True):
            assert before.items() <= after.items()
        assert policy(rig) == self.policy
        assert rig.tier("warm")["capacity_bytes"] == 48 * MIB
        for name, after in versions(rig).items():
            assert self.versions[name].items() <= after.items()
        assert versions(rig).keys() == self.versions.keys()
        assert ask(rig, "explain", rig / "hot/small")[0]["last_read_s"] is not None, "heat is forgotten"

    def check_copies(self):
        """What was on flash is read from there."""
        rig = self.rig
        before = fetched(rig)
        for name, place in self.places.items():
            if place["tier"] != "cold" and not name.startswith(("queued/", "set/")):  # Beside no cold file.
                assert_same(read_uncached(rig / name), self.tree[name], name)
        assert_same(read_uncached(rig / "partial/large", PART), LARGE[PART])
        assert fetched(rig) == before
        assert ask(rig, "scrub", rig.mnt) == []

    def check_shared_tier(self):
        """It knows a file by its cold version, so it has nothing for a copy of the cold directory."""
        rig = self.rig
        before = fetched(rig)
        assert_same(read_uncached(rig / "shared/file"), self.tree["shared/file"])
        assert fetched(rig) == before | {"shared_chunks": before["shared_chunks"] + 3}

    def check_bytes(self, node=None):
        node = node or self.rig
        assert_tree(read_tree(node.mnt), self.tree | self.special)
        for name, tree in self.frozen.items():
            assert_tree(read_tree(node / name), tree)

    def check_writeback(self):
        rig = self.rig
        rig.flush()
        assert_tree(rig.cold.tree(), {name: value for name, value in self.tree.items()
                                      if not name.endswith(".tmp")})
        assert (rig.peek()["conflicts"], rig.peek()["failing_count"]) == (0, 0)
        rig.refresh()
        for name, before in self.attributes.items():
            assert (rig / name).lstat().st_ino == before["inode"], name
        assert ask(rig, "scrub", "--cold", rig.mnt) == ask(rig, "fsck", rig.mnt) == []
        for name in self.frozen:
            assert all(row["checked_by"] for row in ask(rig, "dataset", "verify", rig / name))
