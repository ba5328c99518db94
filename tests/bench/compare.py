#!/usr/bin/python3
"""Runs `tierfs bench` on ext4, tierfs, rclone mount, s3fs and mergerfs, taking turns, and prints a table.

Needs root, those programs, and TIERFS_BINARY or build/tierfs. Everything goes in a scratch folder under
TMPDIR, which should be on the disk to measure. Exits with 1 if a median misses its target.
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "system"))

import report  # noqa: E402
from cases import Bench  # noqa: E402
from contests import GROUPS, PEERS  # noqa: E402
from support import REPOSITORY, run  # noqa: E402


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"{', '.join(GROUPS)}; all unless named")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1, help="multiplies sizes")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS, help="all unless named")
    parser.add_argument("--write", action="store_true", help="replace the tables and charts in docs/")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"no group named {', '.join(unknown)}; choose from {', '.join(GROUPS)}")
    if arguments.repeats < 1 or arguments.scale <= 0:
        parser.error("--repeats and --scale must be above 0")
    if os.geteuid() != 0:
        parser.error("mounting and dropping caches need root: run this with sudo")
    if missing := [name for name in {"rclone", *arguments.peers} if not shutil.which(name)]:
        parser.error(f"{' and '.join(missing)} must be on PATH; rclone must be 1.68 or newer")

    rows = []
    with tempfile.TemporaryDirectory(prefix="tierfs-bench-") as scratch:
        reader = Path(scratch, "reader")
        run("cc", "-O2", "-pthread", "-o", reader, HERE / "reader.c")
        for name in arguments.groups or GROUPS:
            print(f"{name}: {GROUPS[name].__doc__}", flush=True)
            measured = []
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                bench = Bench(Path(folder), reader, arguments.repeats, arguments.scale, arguments.peers)
                for row in GROUPS[name](bench):
                    print(report.line(row), flush=True)
                    measured.append(row)
            if arguments.write:
                command = f"compare.py {name} --repeats {arguments.repeats} --scale {arguments.scale:g}"
                if set(arguments.peers) != set(PEERS):
                    command = " ".join([command, "--peers", *arguments.peers])
                report.write(REPOSITORY / "docs", name, command, measured)
            rows += measured
    sys.exit(0 if all(row.met() for row in rows) else 1)


if __name__ == "__main__":
    main()
