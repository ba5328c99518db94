#!/usr/bin/python3
"""Long runs that try to lose data or drop the mount. Needs root. Prints one JSON object for each run."""

import argparse
import contextlib
import json
import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "system"))

import cuts  # noqa: E402
import descriptors  # noqa: E402
import kills  # noqa: E402
import mixed  # noqa: E402
import s3_servers  # noqa: E402
from cold import DirectoryCold, S3Cold  # noqa: E402
from rig import BINARY, Rig  # noqa: E402

RUNS = ["kills", "pause", "descriptors", "cuts", "mixed"]


def parse():
    parser = argparse.ArgumentParser(description=__doc__, epilog="TIERFS_BINARY names the program to test.")
    parser.add_argument("runs", nargs="*", metavar="RUN", help=f"{', '.join(RUNS)}; all unless named")
    for flag, default, meaning in [
        ("--kills", 200, "kills: how many times the worker is killed"),
        ("--files", 1_000_000, "pause: how many files the index holds"),
        ("--cuts", 200, "cuts: the least number of power cuts"),
        ("--seconds", 1800, "mixed: how long it lasts"),
        ("--rest", 0.1, "mixed: seconds that each client rests between operations"),
        ("--seed", 1, "for the clients and the faults"),
    ]:
        parser.add_argument(flag, type=type(default), default=default, help=f"{meaning} ({default})")
    parser.add_argument("--served", action="store_true", help="mount without passthrough")
    given = parser.parse_args()
    if unknown := set(given.runs) - set(RUNS):
        parser.error(f"no such run: {', '.join(unknown)}")
    if os.geteuid() != 0 or not BINARY.exists():
        parser.error(f"this needs root, and the program {BINARY}")
    return given


def run(name, given):
    def make_rig(make_cold=DirectoryCold):
        return contextlib.closing(Rig(make_cold, passthrough=not given.served, timeout=given.seconds + 3600))

    if name == "cuts":
        return cuts.run(make_rig, given.cuts)
    if name == "mixed":
        with s3_servers.s3_server() as server, make_rig(lambda _path: S3Cold(server)) as rig:
            return mixed.run(rig, given.seconds, given.seed, given.rest)
    with make_rig() as rig:
        if name == "descriptors":
            return descriptors.run(rig, 10_000)
        if name == "kills":
            return kills.run(rig, given.kills, given.seed)
        return kills.run_indexed(rig, given.files, 20, given.seed)


def main():
    given = parse()
    os.umask(0o022)
    for name in given.runs or RUNS:
        with contextlib.redirect_stdout(sys.stderr):
            figures = run(name, given)
        print(json.dumps({"run": name} | figures), flush=True)


if __name__ == "__main__":
    main()
