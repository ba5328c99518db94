#!/usr/bin/python3
"""What `compress = auto` does to JSONL and to JPEGs, and how fast compressed files read.

Needs root, Pillow, and TIERFS_BINARY or build/tierfs. Exits with 1 if a median misses its target.
"""

import argparse
import ast
import json
import os
import random
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent / "system"))

from cases import Figure  # noqa: E402
from loader import jpeg  # noqa: E402
from run import report  # noqa: E402
from scratch import scratch_rig  # noqa: E402
from support import KIB, MIB, opened, write_tree  # noqa: E402

DEFINITIONS = (ast.Module, ast.ClassDef, ast.FunctionDef)


def jsonl(documents):
    """One shuffled document a line, as text corpora have them."""
    documents = sorted(set(documents))
    random.Random(1).shuffle(documents)
    return "".join(json.dumps({"id": n, "text": text}) + "\n" for n, text in enumerate(documents)).encode()


def corpora():
    """Real text that every machine has: the source of Python's library, and the English in it."""
    paths = [path for path in Path(sysconfig.get_path("stdlib")).rglob("*.py") if "test" not in path.parts]
    sources = [path.read_text(errors="replace") for path in paths]
    nodes = (node for source in sources for node in ast.walk(ast.parse(source)))
    docstrings = (ast.get_docstring(node) for node in nodes if isinstance(node, DEFINITIONS))
    return {"code": jsonl(sources), "prose": jsonl(filter(None, docstrings))}


def cpu_s(worker):
    """Of the daemon and of this reader, the kernel's part included."""
    fields = Path(f"/proc/{worker}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK") + time.process_time()


def timed_reads(path, worker, offsets, size, advice):
    """Seconds on the clock and on the cores. The compressed copy is in the page cache; the file is not."""
    buffer = bytearray(size)
    with opened(path) as fd:
        os.posix_fadvise(fd, 0, 0, os.POSIX_FADV_DONTNEED)
        os.posix_fadvise(fd, 0, 0, advice)
        began = time.perf_counter(), cpu_s(worker)
        for offset in offsets:
            assert os.preadv(fd, [buffer], offset)
        return time.perf_counter() - began[0], cpu_s(worker) - began[1]


def text_figures(rig, name, repeats):
    where, worker = rig.where(name), rig.peek()["pid"]
    size = where["size_bytes"]
    yield Figure("size on warm", [where.get("compressed_bytes", size) / size], "x", at_most=0.4)
    times = [timed_reads(rig / name, worker, range(0, size, MIB), MIB, os.POSIX_FADV_NORMAL)
             for _ in range(repeats)]
    yield Figure("read, per core", [size / 1e6 / cores for _, cores in times], "MB/s", at_least=500)
    yield Figure("read, one reader", [size / 1e6 / clock for clock, _ in times], "MB/s")
    offsets = [random.Random(n).choices(range(0, size, 4 * KIB), k=500) for n in range(repeats)]
    times = [timed_reads(rig / name, worker, some, 4 * KIB, os.POSIX_FADV_RANDOM) for some in offsets]
    yield Figure("random 4 KiB read", [clock / 500 * 1e6 for clock, _ in times], "us")
    assert rig.where(name)["tier"] == "warm"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jsonl", type=Path, help="measure this file, and not the two built-in corpora")
    parser.add_argument("--mib", type=int, default=128, help="the size to which each corpus is repeated")
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    if arguments.mib < 32 or arguments.repeats < 1:
        parser.error("--mib must be at least 32, and --repeats at least 1")
    if os.geteuid() != 0:
        parser.error("mounting needs root: run this with sudo")

    texts = {"text": arguments.jsonl.read_bytes()} if arguments.jsonl else corpora()
    # Frames are compressed one by one, so repeating anything longer than two of them gains nothing.
    if min(map(len, texts.values())) < 512 * KIB:
        parser.error("a corpus must have at least 512 KiB")
    size = arguments.mib * MIB
    met = []
    with tempfile.TemporaryDirectory(prefix="tierfs-bench-") as cold, scratch_rig(Path(cold)) as rig:
        write_tree(cold, {f"jpegs/{n}.jpg": jpeg(n) for n in range(50)})
        write_tree(cold, {name: (text * (size // len(text) + 1))[:size] for name, text in texts.items()})
        rig.mount(hot=3 * size, warm=3 * size, sections={"warm": {"compress": "auto"}})
        rig.promote()
        rig.demote(to="warm")
        compressed = sum("compressed_bytes" in rig.where(f"jpegs/{n}.jpg") for n in range(50))
        print("50 JPEGs")
        met.append(report(Figure("compressed", [compressed], "files", at_most=0), judge=True))
        rig.remount(hot=MIB)  # Or reading would promote them.
        for name, text in texts.items():
            print(f"JSONL of {name}: {len(text) / 1e6:.1f} MB, repeated to {arguments.mib} MiB")
            met += [report(figure, judge=True) for figure in text_figures(rig, name, arguments.repeats)]
    sys.exit(0 if all(met) else 1)


if __name__ == "__main__":
    main()
