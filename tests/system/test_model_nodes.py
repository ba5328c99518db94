"""Several nodes and an outside client stay equal to a plain directory, under random operations by users.

In each round, each of them changes another part of the tree. Then, while their views are stale, users try to
read everything, and must get no bytes that they were never allowed. Then the views have to agree.

TIERFS_MODEL_SEEDS=7,8 (or `random`) and TIERFS_MODEL_ROUNDS=50 make other and longer runs. With
TIERFS_MODEL_PATIENT=1, nodes with the shipped settings are never told to refresh, and a round takes a minute.
"""

import contextlib
import os
import random
import stat
import time

import pytest

import model
from cold import S3Cold
from permissions import ACCESS, ALICE, BOB, DEFAULT, access_of, acl
from support import (
    CHUNK, DIRECTORY, as_user, assert_same, assert_tree, at_once, pattern, read_tree, write_tree,
)

ROUNDS = int(os.environ.get("TIERFS_MODEL_ROUNDS", 3))
SEEDS = os.environ.get("TIERFS_MODEL_SEEDS", "1").split(",")
PATIENT = bool(os.environ.get("TIERFS_MODEL_PATIENT"))
STEPS = 30  # For each of them in each round.
USERS = [ALICE, BOB]
SHIPPED_BOUND_S, SHORT_BOUND_S, SLACK_S = 60, 2, 20
CHOSEN_TIMES_END_NS = 10**18  # Earlier times were set on purpose, and later ones come from a clock.
# Hard links and extended attributes stay on the node that made them.
LOCAL = model.link, os.setxattr, model.xattrs


@contextlib.contextmanager
def being(uid, umask=0o022):
    groups, old_umask = os.getgroups(), os.umask(umask)
    os.setgroups([])
    os.setegid(uid)
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(0)
        os.setgroups(groups)
        os.umask(old_umask)


def readable(uid, root, names):
    """{name: bytes}, for those that the user gets."""
    found = {}
    with being(uid):
        for name in names:
            with contextlib.suppress(OSError):
                found[name] = (root / name).read_bytes()
    return found


def names_below(root):
    return sorted(str(path.relative_to(root)) for path in root.rglob("*"))


def chown(path, uid):
    os.chown(path, uid, uid, follow_symlinks=False)


def set_acl(path, kind, reader):
    os.setxattr(path, kind, acl(f"u::rwx,u:{reader}:r-x,g::---,m::r-x,o::---"))


class Cluster:
    def __init__(self, nodes, seed):
        self.nodes, self.cold = nodes, nodes[0].cold
        self.chance = random.Random(seed)
        self.reference = nodes[0].root / "reference"
        self.parts = [f"part{n}" for n in range(len(nodes) + 1)]
        self.history = []
        self.allowed = {uid: set() for uid in USERS}  # Whatever each could read at some time.
        self.names = set()  # Those of this round and the one before.
        self.versions = {}  # {name: (tree, {uid: what that user may read of it})}
        self.shipped = not nodes[0].mount_defaults
        (shared := nodes[0].root / "shared").mkdir()
        settings = {"sections": {"shared": {"path": shared, "capacity": "64M"}}}
        if not self.shipped:
            settings["refresh"] = f"{SHORT_BOUND_S}s"

        # A dataset that has no modes of its own, in directories that all may write.
        tree = {f"{part}/{name}": pattern((part, name), size) for part in self.parts
                for name, size in {"a/a": 5000, "a/b": 300, "a/c/a": 70, "b": CHUNK + 11}.items()}
        write_tree(self.reference, tree)
        self.cold.put(tree)
        for node in nodes:
            node.share_binary()
        nodes[0].mount(**settings)
        for root in self.reference, nodes[0].mnt:
            for part in self.parts:
                (root / part).chmod(0o777)
        nodes[0].flush()
        at_once(lambda node: node.mount(**settings), nodes[1:])
        self.note_allowed("")

    def note_allowed(self, part):
        names = [os.path.join(part, name) for name in names_below(self.reference / part)]
        self.names.update(names)
        for uid in USERS:
            self.allowed[uid].update(map(hash, readable(uid, self.reference, names).values()))

    # Changes

    def draw(self, chooser):
        choice = self.chance.choice
        if self.chance.random() < 0.2:
            return choice([
                (os.chmod, [chooser.existing(), choice([0o600, 0o700, 0o750, 0o755, 0o777])]),
                (chown, [chooser.existing(), choice(USERS)]),
                (set_acl, [chooser.existing(), choice([ACCESS, DEFAULT]), choice(USERS)]),
            ])
        while (operation := chooser.operation())[0] in LOCAL:
            pass
        return operation

    def operate(self, who, root, part):
        function, arguments = self.draw(model.Chooser(self.chance, self.reference / part))
        uid, umask = self.chance.choice([0, *USERS]), self.chance.choice([0, 0o022, 0o077])
        call = f"{function.__name__}{tuple(arguments)}"
        self.history.append(f"{who}, in {part}, uid {uid}, umask {umask:o}: {call}")
        with being(uid, umask):
            expected = model.apply(self.reference / part, function, arguments)
            assert_same(model.apply(root / part, function, arguments), expected, self.history[-1])
        self.note_allowed(part)

    def operate_on_bucket(self, part):
        """As a plain S3 client, or as one that stores modes the way s3fs does."""
        chooser = model.Chooser(self.chance, self.reference / part)
        name = f"{part}/{self.chance.choice([chooser.file, chooser.fresh])()}"
        path = self.reference / name
        if path.is_dir() or not path.parent.is_dir():
            return
        if os.path.lexists(path):
            path.unlink()
            # Its directory may have no marker.
            if any(path.parent.iterdir()) and self.chance.random() < 0.3:
                self.history.append(f"outside: delete {name}")
                return self.cold.remove(name)
        data = pattern(self.chance.random(), chooser.size())
        uid, mode = self.chance.choice([(0, 0o644), (ALICE, 0o600), (BOB, 0o640)])
        self.history.append(f"outside: put {name}, {len(data)} bytes, uid {uid}, mode {mode:o}")
        metadata = {"mode": str(stat.S_IFREG | mode), "uid": str(uid), "gid": str(uid)} if uid else {}
        self.cold.client.put_object(Bucket=self.cold.bucket, Key=self.cold.PREFIX + name, Body=data,
                                    Metadata=metadata)
        staged = self.reference.with_name("staged")  # So that it inherits no ACL.
        staged.write_bytes(data)
        chown(staged, uid)
        staged.chmod(mode)
        staged.rename(path)
        self.note_allowed(part)

    def change(self):
        *own_parts, outside_part = self.chance.sample(self.parts, len(self.parts))
        # A version cannot keep bytes that another program replaces.
        frozen = any(version.startswith(f"{outside_part}@") for version in self.versions)
        for step in range(STEPS):
            for number, (node, part) in enumerate(zip(self.nodes, own_parts)):
                self.operate(f"node {number}", node.mnt, part)
            if frozen:
                continue
            if not isinstance(self.cold, S3Cold):
                self.operate("outside", self.cold.path, outside_part)
            elif step % 4 == 0:
                self.operate_on_bucket(outside_part)
        at_once(lambda node: node.flush(), self.nodes)

    def freeze(self):
        part, node = self.chance.choice(self.parts), self.chance.choice(self.nodes)
        version, folder = f"v{len(self.history)}", self.reference / part
        self.history.append(f"node {self.nodes.index(node)}: tierfs dataset create {part} {version}")
        node.tierfs("dataset", "create", node / part, version)
        self.versions[f"{part}@{version}"] = read_tree(folder), {
            uid: readable(uid, folder, names_below(folder)) for uid in USERS}

    # Checks

    def pry(self, number):
        """Users go first where root has not been, and where another node has filled the shared tier."""
        node, names = self.nodes[number], self.chance.sample(sorted(self.names), len(self.names))
        way = self.chance.choice(["at once", "after a plan", "with empty flash", "after root"])
        self.history.append(f"node {number}: users read everything {way}")
        if way == "with empty flash":
            node.umount()
            node.wipe("hot", "warm")
            node.mount()
        if way == "after a plan":
            node.tierfs("plan", node.mnt, input="".join(f"{node / name}\n" for name in names), expect=None,
                        **as_user(self.chance.choice(USERS)))
        if way == "after root":
            readable(0, node.mnt, names)
        for uid in USERS:
            for name, data in readable(uid, node.mnt, names).items():
                assert not data or hash(data) in self.allowed[uid], f"uid {uid} has read {name}"
            for version, (tree, allowed) in self.versions.items():
                assert readable(uid, node / version, tree).keys() <= allowed[uid].keys(), (uid, version)

    def compare(self):
        expected = read_tree(self.reference)
        for number, node in enumerate(self.nodes):
            assert_tree(read_tree(node.mnt), expected)
            for name, value in expected.items():
                what = f"{name} on node {number}"
                assert access_of(node / name) == access_of(self.reference / name), what
                chosen_ns, shown_ns = (os.lstat(root / name).st_mtime_ns for root in (self.reference, node))
                if chosen_ns < CHOSEN_TIMES_END_NS:
                    assert shown_ns == chosen_ns, what
                elif value != DIRECTORY:
                    assert shown_ns == os.lstat(self.nodes[0] / name).st_mtime_ns, what
            for uid in USERS:
                assert_same(sorted(readable(uid, node.mnt, expected)),
                            sorted(readable(uid, self.reference, expected)), f"uid {uid} on node {number}")

    def await_agreement(self, flushed_s):
        self.history.append("compare the nodes")
        if self.shipped and not PATIENT:
            at_once(lambda node: node.refresh(), self.nodes)
            return self.compare()
        deadline_s = flushed_s + (SHIPPED_BOUND_S if self.shipped else SHORT_BOUND_S) + SLACK_S
        while time.monotonic() < deadline_s:
            with contextlib.suppress(AssertionError, OSError):
                return self.compare()
            time.sleep(0.5)
        self.compare()

    def go(self):
        for turn in range(ROUNDS):
            self.change()
            flushed_s = time.monotonic()
            for number in self.chance.sample(range(len(self.nodes)), len(self.nodes)):
                self.pry(number)
            self.await_agreement(flushed_s)
            self.names = set(names_below(self.reference))
            if turn % 8 == 1:
                self.freeze()
        for node in self.nodes:
            assert node.status()["conflicts"] == 0
            for version, (tree, allowed) in self.versions.items():
                assert_tree(read_tree(node / version), tree)
                assert all(readable(uid, node / version, tree) == allowed[uid] for uid in USERS), version
        assert_tree(self.cold.tree(), read_tree(self.reference))


@pytest.mark.also_with_defaults
@pytest.mark.timeout(120 + ROUNDS * (90 if PATIENT else 30))
@pytest.mark.parametrize("seed", SEEDS)
def test_nodes_agree_and_nobody_reads_what_is_denied(rig, make_nodes, seed):
    """Three nodes with the shipped settings, or two that are quick to notice a change."""
    seed = random.getrandbits(32) if seed == "random" else int(seed)
    cluster = Cluster(make_nodes(2 if rig.mount_defaults else 3), seed)
    try:
        cluster.go()
    except BaseException:
        print(*cluster.history, sep="\n")
        print(f"To repeat: TIERFS_MODEL_SEEDS={seed} TIERFS_MODEL_ROUNDS={ROUNDS}")
        raise
