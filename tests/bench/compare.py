#!/usr/bin/python3
"""Runs the same work on tierfs, ext4 and the peers that are on PATH, taking turns.

Needs root, and TIERFS_BINARY or build/tierfs. Everything goes in a scratch folder under TMPDIR, which should
be on the disk to measure. Exits with 1 if a median misses its target.
"""

import argparse
import contextlib
import os
import signal
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "system"))

import contenders  # noqa: E402
import report  # noqa: E402
from cases import Bench  # noqa: E402
from contests import GROUPS  # noqa: E402
from contests_dlio import DLIO_GROUPS  # noqa: E402
from contests_s3 import S3_GROUPS  # noqa: E402
from support import REPOSITORY, run  # noqa: E402

GROUPS = S3_GROUPS | GROUPS | DLIO_GROUPS


@contextlib.contextmanager
def ram_disk():
    """Makes TMPDIR an ext4 on a loop device over memory."""
    with tempfile.NamedTemporaryFile(dir="/dev/shm") as image, tempfile.TemporaryDirectory() as point:
        image.truncate(2 * contenders.ROOMY_BYTES)
        run("mkfs.ext4", "-q", "-E", "assume_storage_prezeroed=1", image.name)
        run("mount", "-o", "loop", image.name, point)
        tempfile.tempdir = point
        try:
            yield
        finally:
            tempfile.tempdir = None
            run("umount", "--lazy", point)


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"{', '.join(GROUPS)}; all unless named")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1, help="multiplies sizes")
    parser.add_argument("--peers", nargs="*", choices=contenders.PEERS, help="all on PATH unless named",
                        default=[peer for peer in contenders.PEERS if not contenders.missing_programs(peer)])
    parser.add_argument("--ram-disk", action="store_true", help="measure on an ext4 in memory")
    parser.add_argument("--write", action="store_true", help="put the figures in docs/performance.md")
    arguments = parser.parse_args()
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"no group named {', '.join(unknown)}; choose from {', '.join(GROUPS)}")
    if arguments.repeats < 1 or arguments.scale <= 0:
        parser.error("--repeats and --scale must be above 0")
    if os.geteuid() != 0:
        parser.error("mounting and dropping caches need root: run this with sudo")
    for peer in arguments.peers:
        if missing := contenders.missing_programs(peer):
            parser.error(f"{peer} needs {' and '.join(missing)} on PATH")
    return arguments


def main():
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the peers are unmounted.
    for peer in contenders.PEERS:
        missing = contenders.missing_programs(peer)
        print(peer, f"is left out: {' and '.join(missing)} not on PATH" if missing
              else contenders.version(peer) if peer in arguments.peers else "is left out")

    rows = []
    with ram_disk() if arguments.ram_disk else contextlib.nullcontext(), \
            tempfile.TemporaryDirectory(prefix="tierfs-bench-") as scratch:
        reader = Path(scratch, "reader")
        run("cc", "-O2", "-pthread", "-o", reader, HERE / "reader.c")
        for name in arguments.groups or GROUPS:
            print(f"{name}: {GROUPS[name].__doc__}", flush=True)
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                bench = Bench(Path(folder), reader, arguments.repeats, arguments.scale, arguments.peers)
                for row in GROUPS[name](bench):
                    row.name += ", RAM disk" if arguments.ram_disk else ""
                    print(report.line(row), flush=True)
                    rows.append(row)
                    if arguments.write:
                        report.write(REPOSITORY / "docs", row)
    sys.exit(0 if all(row.met() for row in rows) else 1)


if __name__ == "__main__":
    main()
