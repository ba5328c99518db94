"""Clients hold many more files open than the daemon may."""

import contextlib
import os
import resource

from support import opened

LIMIT = 1024


def run(rig, count):
    """A tenth of the files are being written."""
    files = {f"d/{n}": b"file %d" % n for n in range(count - count // 10)}
    rig.mount_wrapper = ["prlimit", f"--nofile={LIMIT}:{LIMIT}"]
    rig.mount(files)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, [max(limit, count + LIMIT) for limit in limits])
    with contextlib.ExitStack() as stack:
        readers = [stack.enter_context(opened(rig / name)) for name in files]
        flags = os.O_RDWR | os.O_CREAT
        writers = [stack.enter_context(opened(rig / str(n), flags)) for n in range(count // 10)]
        rig.kill_worker()
        assert [os.read(fd, 99) for fd in readers] == list(files.values())
        for fd in writers:
            os.write(fd, b"%d" % fd)
        assert all(os.pread(fd, 99, 0) == b"%d" % fd for fd in writers)
        status = rig.peek()
        assert status["open_handles"] == count
        assert resource.prlimit(status["pid"], resource.RLIMIT_NOFILE) == (LIMIT, LIMIT)
        used = len(os.listdir(f"/proc/{status['pid']}/fd"))
    assert "Too many open files" not in rig.log()
    return {"open_files": count, "descriptor_limit": LIMIT, "descriptors_used": used}
