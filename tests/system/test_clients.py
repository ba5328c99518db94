"""Real programs, across a demotion and a remount."""

import contextlib
import os
import sqlite3
import sys

import pytest

from support import (
    CHUNK, DIRECTORY, Link, assert_tree, dataset, pattern, read_tree, run, write_tree,
)


def demote_and_remount(rig):
    rig.demote_everything()
    assert set(rig.tiers().values()) == {"cold"}


def python(rig, program):
    """In a process of its own, where a bad mapping cannot take the test run with it."""
    return run(sys.executable, "-c", program, cwd=rig.mnt).stdout.strip()


@pytest.fixture
def source(rig):
    path = rig.root / "source"
    write_tree(path, dataset("d", 30, 3000) | {
        "large": pattern("large", 2 * CHUNK + 1), "empty": b"", "hollow": DIRECTORY, "link": Link("large"),
        "locked/f": b"f",
    })
    os.link(path / "large", path / "twin")
    os.chown(path / "empty", 1234, 5678)
    (path / "locked/f").chmod(0o400)
    (path / "locked").chmod(0o500)
    os.setxattr(path / "large", "user.origin", b"here")
    for number, entry in enumerate([path, *path.rglob("*")]):
        os.utime(entry, ns=(0, 1_500_000_000_123_456_789 + number), follow_symlinks=False)
    return path


def assert_faithful(copy, source):
    assert_tree(read_tree(copy), read_tree(source))
    details = ["find", ".", "-printf", r"%p %M %U %G %T@ %n\n"]
    assert sorted(run(*details, cwd=copy).stdout.splitlines()) == sorted(
        run(*details, cwd=source).stdout.splitlines())


def test_lmdb(rig):
    program = """
import lmdb
with lmdb.open("db", map_size=16 << 20, writemap={writemap}) as db, db.begin(write=True) as change:
    for n in range({start}, {start} + 500):
        change.put(b"%d" % n, b"%05d" % n * 200)
with lmdb.open("db", readonly=True) as db, db.begin() as view:
    print(sum(value == b"%05d" % int(key) * 200 for key, value in view.cursor()))
"""
    rig.mount()
    assert python(rig, program.format(writemap=True, start=0)) == "500"
    demote_and_remount(rig)
    assert python(rig, program.format(writemap=False, start=500)) == "1000"


def test_hdf5(rig):
    program = """
import h5py, numpy
expected = numpy.arange(500_000).reshape(1000, 500)
with h5py.File("data.h5", "a") as file:
    file.create_dataset(str(len(file)), data=expected, chunks=(50, 500))
with h5py.File("data.h5") as file:
    print(sum((data[:] == expected).all() for data in file.values()))
"""
    rig.mount()
    assert python(rig, program) == "1"
    demote_and_remount(rig)
    assert python(rig, program) == "2"


def test_numpy_memmap(rig):
    program = """
import numpy, os
array = numpy.memmap("array", numpy.int32, "r+" if os.path.exists("array") else "w+", shape=1_000_000)
array += numpy.arange(len(array), dtype=numpy.int32)
print(array.sum(dtype=numpy.int64) / sum(range(len(array))))
"""
    rig.mount()
    for total in "1.0", "2.0", "3.0":
        assert python(rig, program) == total
        demote_and_remount(rig)


def test_sqlite_in_wal_mode(rig):
    rig.mount()
    for rounds in 1, 2:
        with contextlib.closing(sqlite3.connect(rig / "db", isolation_level=None)) as db:
            assert db.execute("pragma journal_mode = wal").fetchone() == ("wal",)
            db.execute("create table if not exists t (v)")
            for n in range(30):
                db.execute("insert into t values (?)", [pattern(n, 5000)])
            rig.flush()
            other = run("sqlite3", rig / "db", "insert into t values (1); select count(*) from t")
            assert int(other.stdout) == 31 * rounds == db.execute("select count(*) from t").fetchone()[0]
        demote_and_remount(rig)
    assert run("sqlite3", rig / "db", "pragma integrity_check; select count(*) from t").stdout == "ok\n62\n"


def test_tar_and_cp(rig, source):
    run("tar", "--format=posix", "-cf", rig.root / "source.tar", "-C", rig.root, "source")
    rig.mount()
    assert run("tar", "-xf", rig.root / "source.tar", "-C", rig.mnt).stderr == ""
    assert run("cp", "-a", source, rig / "copy").stderr == ""
    demote_and_remount(rig)
    assert_faithful(rig / "source", source)
    assert_faithful(rig / "copy", source)
    assert os.getxattr(rig / "copy/large", "user.origin") == b"here"


def test_a_second_rsync_sends_nothing(rig, source):
    rsync = ["rsync", "-aH", "--itemize-changes", f"{source}/", rig / "copy"]
    rig.mount()
    assert "large" in run(*rsync).stdout
    assert run(*rsync).stdout == ""
    demote_and_remount(rig)
    rig.refresh()
    assert run(*rsync).stdout == ""
    assert_faithful(rig / "copy", source)


def test_git(rig):
    def git(*arguments):
        return run("git", "-c", "user.name=test", "-c", "user.email=test@example.com", *arguments,
                   cwd=rig.mnt, env=rig.environment).stdout

    files = dataset("d", 20, 2000) | {"link": Link("d")}
    rig.mount()
    write_tree(rig.mnt, files)
    git("init", "--template=")
    git("add", ".")
    git("commit", "-m", "first")
    git("mv", "d", "e")
    git("commit", "-m", "second")
    demote_and_remount(rig)
    assert git("status", "--porcelain") == ""
    git("gc")
    demote_and_remount(rig)
    git("fsck", "--strict")
    git("checkout", "HEAD~")
    assert_tree({path: value for path, value in read_tree(rig.mnt).items() if path[:4] != ".git"}, files)
