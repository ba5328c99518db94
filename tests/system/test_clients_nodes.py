"""Real programs with the shipped settings: one node writes, a second changes in place, and a third reads."""

import sys

import pytest

from support import as_user, run

USER = 1001

# Each is run three times, with `turn` from 0, and checks all that the earlier turns did.
PROGRAMS = {
    "lmdb": """
import lmdb
with lmdb.open("db", map_size=16 << 20, writemap=turn == 0, readonly=turn == 2) as db:
    with db.begin() as view:
        assert sum(value == b"%05d" % int(key) * 200 for key, value in view.cursor()) == 500 * turn
    if turn < 2:
        with db.begin(write=True) as change:
            for n in range(500 * turn, 500 * turn + 500):
                change.put(b"%d" % n, b"%05d" % n * 200)
""",
    "hdf5": """
import h5py, numpy
expected = numpy.arange(500_000).reshape(1000, 500)
with h5py.File("data.h5", ["w", "r+", "r"][turn]) as file:
    if turn == 0:
        file.create_dataset("d", data=expected, chunks=(50, 500))
    assert (file["d"][:] == expected * max(turn, 1)).all()
    if turn == 1:
        file["d"][:] = expected * 2
""",
    "memmap": """
import numpy
array = numpy.memmap("array", numpy.int32, ["w+", "r+", "r"][turn], shape=1_000_000)
assert (array == turn * numpy.arange(len(array))).all()
if turn < 2:
    array += numpy.arange(len(array), dtype=numpy.int32)
""",
    "sqlite": """
import sqlite3
db = sqlite3.connect("sqlite", isolation_level=None)
assert db.execute("pragma journal_mode = wal").fetchone() == ("wal",)
db.execute("create table if not exists t (v)")
assert db.execute("pragma integrity_check").fetchone() == ("ok",)
assert db.execute("select count(*) from t").fetchone() == (30 * turn,)
db.executemany("insert into t values (randomblob(?))", [[5000]] * 30)
db.close()
""",
}

SCRIPTS = {
    "git": """
git() { command git -c user.name=test -c user.email=test@example.com "$@"; }
mkdir -p repository; cd repository
if [ $turn = 0 ]; then
    git init --template=; mkdir d; seq 1000 > d/f; cp /bin/true program; ln -s d link; git add .
    git commit -m first
fi
test -z "$(git status --porcelain)"; git fsck --strict; ./program
if [ $turn = 1 ]; then git mv d e; seq 5 >> e/f; git commit -am second; git gc; fi
if [ $turn = 2 ]; then test $(wc -l < e/f) = 1005; git checkout HEAD~; seq 1000 | cmp - d/f; fi
""",
    "rsync": """
if [ $turn = 0 ]; then
    mkdir -p ~/source/d/hollow; seq 400000 > ~/source/d/large; ln -s d/large ~/source/link
    setfacl -m u:1002:r ~/source/d/large; setfacl -d -m u:1002:rx ~/source/d
    find ~/source -exec touch -h -d 2020-02-02 {} +
else
    rsync -aA --itemize-changes --dry-run ~/source/ copy | diff /dev/null -
fi
if [ $turn = 1 ]; then echo changed | dd of=$HOME/source/d/large conv=notrunc; chmod 750 ~/source/d; fi
rsync -aA --inplace --no-whole-file ~/source/ copy; diff -r --no-dereference ~/source copy
""",
    "tar": """
if [ $turn = 0 ]; then seq 1000 > ~/0; seq 2000 > ~/1; tar -cf archive.tar -C ~ 0; fi
if [ $turn = 1 ]; then tar -rf archive.tar -C ~ 1; fi
tar -df archive.tar -C ~; test $(tar -tf archive.tar | wc -l) = $((turn ? 2 : 1))
""",
}


@pytest.mark.only_with_defaults
def test_one_node_writes_a_second_changes_and_a_third_reads(rig, make_nodes):
    """All as one user, whose files are private."""
    first, second, third = make_nodes(3)
    home = rig.root / "home"
    first.mount()
    for folder in home, first / "work":
        folder.mkdir(0o700)
        run("chown", f"{USER}:{USER}", folder)
    first.flush()
    second.mount()
    assert not list((second / "work").iterdir())
    for turn, node in enumerate([first, second, third]):
        if node is second:
            node.refresh()  # In place of waiting a minute.
        if node is third:
            node.mount()
        options = as_user(USER) | {"cwd": node / "work", "umask": 0o077,
                                   "env": {"PATH": rig.environment["PATH"], "HOME": home, "turn": str(turn)}}
        run(sys.executable, "-c", f"turn = {turn}\n" + "".join(PROGRAMS.values()), **options)
        for script in SCRIPTS.values():
            run("bash", "-eo", "pipefail", "-c", script, **options)
        node.flush()
        assert node.status()["conflicts"] == 0
