#!/usr/bin/python3
"""Measures tierfs against its targets; compare.py puts it beside its peers.

Needs root, and TIERFS_BINARY or build/tierfs. Everything goes in a scratch folder under TMPDIR, which should
be on the disk to measure. Prints medians and ranges, and exits with 1 if a median misses its target.
"""

import argparse
import os
import platform
import statistics
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "system"))

from cases import CASES, Bench  # noqa: E402
from cases_chunks import CHUNK_CASES  # noqa: E402
from cases_cluster import CLUSTER_CASES  # noqa: E402
from cases_frameworks import FRAMEWORK_CASES  # noqa: E402
from cases_opens import OPEN_CASES  # noqa: E402
from cases_packs import PACK_CASES  # noqa: E402
from cases_prefetch import PREFETCH_CASES  # noqa: E402
from cases_s3 import S3_CASES  # noqa: E402
from cases_served import SERVED_CASES  # noqa: E402
from cases_versions import VERSION_CASES  # noqa: E402
from cases_view import VIEW_CASES  # noqa: E402
from cases_writes import WRITE_CASES  # noqa: E402
from support import run  # noqa: E402

CASES |= SERVED_CASES | OPEN_CASES
CASES |= S3_CASES | PREFETCH_CASES | FRAMEWORK_CASES | VERSION_CASES | CLUSTER_CASES | WRITE_CASES
CASES |= PACK_CASES | CHUNK_CASES
CASES |= VIEW_CASES


def report(figure, judge):
    """Returns False if the target was missed."""
    median = statistics.median(figure.samples)
    line = f"  {figure.name:28}{median:9.2f} {figure.unit:5}"
    line += f"({min(figure.samples):.2f} to {max(figure.samples):.2f})"
    met = True
    if judge and figure.at_least is not None:
        met = median >= figure.at_least
        line += f"  target at least {figure.at_least}"
    if judge and figure.at_most is not None:
        met = median <= figure.at_most
        line += f"  target at most {figure.at_most}"
    print(line if met else f"{line}: MISSED", flush=True)
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"{', '.join(CASES)}; all unless named")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1, help="multiplies sizes; targets apply from 1 up")
    arguments = parser.parse_args()
    if unknown := set(arguments.cases) - set(CASES):
        parser.error(f"no case named {', '.join(unknown)}; choose from {', '.join(CASES)}")
    if arguments.repeats < 1 or arguments.scale <= 0:
        parser.error("--repeats and --scale must be above 0")
    if os.geteuid() != 0:
        parser.error("mounting and dropping caches need root: run this with sudo")

    results = []
    with tempfile.TemporaryDirectory(prefix="tierfs-bench-") as scratch:
        reader = Path(scratch, "reader")
        run("cc", "-O2", "-pthread", "-o", reader, HERE / "reader.c")
        native = run("findmnt", "-n", "-o", "FSTYPE", "--target", scratch).stdout.split()[-1]
        print(f"Linux {platform.release()}, {os.cpu_count()} cores, native is {native}, "
              f"{arguments.repeats} repeats, scale {arguments.scale}")
        for name in arguments.cases or CASES:
            print(f"{name}: {CASES[name].__doc__}", flush=True)
            with tempfile.TemporaryDirectory(dir=scratch) as folder:
                bench = Bench(Path(folder), reader, arguments.repeats, arguments.scale)
                results += [report(figure, judge=arguments.scale >= 1) for figure in CASES[name](bench)]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
