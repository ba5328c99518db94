"""With --local-only the kernel refuses the worker an IP socket."""

import contextlib
import json
import sys
from pathlib import Path

import pytest

from support import CHUNK, assert_tree, pattern, read_tree, run

# Copies the seccomp filters of a process onto itself, then tries to make sockets. It connects nowhere.
PROBE = """
import ctypes, json, os, socket, struct, sys
SEIZE, INTERRUPT, DETACH, GET_FILTER, WAIT_ALL = 0x4206, 0x4207, 17, 0x420C, 0x40000000
libc = ctypes.CDLL(None, use_errno=True)
pid, count = int(sys.argv[1]), int(sys.argv[2])

def call(function, *arguments):
    result = function(*map(ctypes.c_long, arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result

call(libc.ptrace, SEIZE, pid, 0, 0)
call(libc.ptrace, INTERRUPT, pid, 0, 0)
os.waitpid(pid, WAIT_ALL)
filters = [ctypes.create_string_buffer(8 * 4096) for _ in range(count)]
sizes = [call(libc.ptrace, GET_FILTER, pid, n, ctypes.addressof(code)) for n, code in enumerate(filters)]
call(libc.ptrace, DETACH, pid, 0, 0)
for size, code in zip(sizes, filters):
    program = ctypes.create_string_buffer(struct.pack("HP", size, ctypes.addressof(code)))
    call(libc.prctl, 22, 2, ctypes.addressof(program))  # PR_SET_SECCOMP, SECCOMP_MODE_FILTER

allowed = []
for family in "AF_UNIX", "AF_INET", "AF_INET6":
    for kind in socket.SOCK_STREAM, socket.SOCK_DGRAM:
        try:
            socket.socket(getattr(socket, family), kind).close()
            allowed.append(family)
        except OSError:
            pass
if libc.syscall(425, 1, ctypes.create_string_buffer(120)) >= 0:  # io_uring_setup
    allowed.append("io_uring")
print(json.dumps(allowed))
"""


def filter_count(task):
    return int((task / "status").read_text().partition("Seccomp_filters:")[2].split()[0])


def allowed_families(pid):
    counts = set()
    for task in Path(f"/proc/{pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # A thread may end meanwhile.
            counts.add(filter_count(task))
    [count] = counts
    return set(json.loads(run(sys.executable, "-c", PROBE, pid, count).stdout))


@pytest.mark.once
def test_the_filter_refuses_ip_sockets_in_every_thread_and_every_worker(rig):
    if filter_count(Path("/proc/self")):
        pytest.skip("a process under seccomp may not read another's filter")
    rig.mount()
    assert not rig.status()["local_only"] and "AF_INET" in allowed_families(rig.peek()["pid"])
    rig.remount(flags=["--local-only"])
    assert rig.status()["local_only"] and allowed_families(rig.peek()["pid"]) == {"AF_UNIX"}
    rig.kill_worker()
    assert allowed_families(rig.peek()["pid"]) == {"AF_UNIX"}


@pytest.mark.directory_only
@pytest.mark.short_kernel_run
def test_everything_else_works(rig):
    files = {"small": b"small", "large": pattern("large", 3 * CHUNK)}
    rig.mount(files, local_only="true")
    assert rig.status()["local_only"]
    rig.promote()
    rig.demote(to="warm")
    (rig / "new").write_bytes(b"new")
    rig.flush()
    assert_tree(read_tree(rig.mnt), files | {"new": b"new"})
    assert_tree(rig.cold.tree(), files | {"new": b"new"})


@pytest.mark.once
def test_an_s3_tier_is_refused(rig, make_s3_cold):
    rig.cold = make_s3_cold(None)
    rig.environment |= rig.cold.environment
    assert "local" in rig.refused_mount(flags=["--local-only"])
