"""The layer check passes on the tree, and fails for each kind of breach."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ENGINE = "tiering/engine"
BREACHES = {
    "upward": (f"{ENGINE}/state/queue.c", '#include "engine/writeback/flush.h"', "writeback is above it"),
    "upward by a public header": (f"{ENGINE}/files/copy.c", '#include "engine/io.h"', "api is above it"),
    "upward with no header": (f"{ENGINE}/state/queue.c", "void tick_stop(void *);", "in a header"),
    "into the engine": ("fs/io.c", '#include "engine/files/file.h"', "is private"),
    "into the index": ("fs/io.c", '#include "index/index.h"', "fs may not include"),
    "into a module": (f"{ENGINE}/mount/tick.c", '#include "engine/state/queue_state.h"', "is private"),
    "a content's state": (f"{ENGINE}/repair/sweep.c", "\tcontent.fsynced = true;", "content.c may assign"),
    "a queued key's state": (f"{ENGINE}/writeback/flush.c", "\tqueued->seq++;", "queued.c may assign"),
    "no header": (f"{ENGINE}/core/new.c", "", "its own header"),
}


def check(tree):
    return subprocess.run([sys.executable, ROOT / "tools/dev/check_layers.py"], cwd=tree, capture_output=True,
                          text=True)


def test_each_breach_is_named(tmp_path):
    for top in "include", "tiering", "fs":
        shutil.copytree(ROOT / top, tmp_path / top)
    assert check(tmp_path).returncode == 0
    for path, line, _ in BREACHES.values():
        with open(tmp_path / path, "a") as source:
            print(line, file=source)
    result = check(tmp_path)
    assert result.returncode == 1
    for name, (path, _, complaint) in BREACHES.items():
        if not any(line.startswith(path) and complaint in line for line in result.stderr.splitlines()):
            pytest.fail(f"{name} went unnoticed:\n{result.stderr}")
