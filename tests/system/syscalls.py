"""Delays or fails a worker's system calls on chosen files, with strace."""

import contextlib
import shutil
from pathlib import Path

import pytest

from support import wait_for


def is_traced(pid):
    """Whether every thread is."""
    with contextlib.suppress(OSError):
        return not any("TracerPid:\t0\n" in status.read_text()
                       for status in Path(f"/proc/{pid}/task").glob("*/status"))


@contextlib.contextmanager
def injecting(rig, call, fault, paths):
    """Gives a function that says whether such a call has begun. A delayed one goes on after the block."""
    if not shutil.which("strace"):
        pytest.skip("strace is not installed")
    worker, output = rig.peek()["pid"], rig.root / "strace"
    tracer = rig.spawn("strace", "--quiet=all", "--follow-forks", f"--attach={worker}", f"--output={output}",
                       f"--trace={call}", f"--inject={call}:{fault}",
                       *(f"--trace-path={path}" for path in paths))
    try:
        wait_for(lambda: tracer.poll() is not None or is_traced(worker), "strace to attach")
        assert tracer.poll() is None, "strace cannot attach to the worker"
        yield lambda: f"{call}(" in output.read_text()
    finally:
        tracer.terminate()
        tracer.wait()
