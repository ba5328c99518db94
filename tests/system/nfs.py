"""The kernel's NFS server, on the loopback of the guest that tests/compat/kernels boots, and only there."""

import contextlib
import functools
import os
import subprocess
import tempfile
from pathlib import Path

from cold import DirectoryCold
from support import run

TOOLS = os.environ.get("TIERFS_GUEST_TOOLS")
MOUNT_OPTIONS = "vers=4.2,hard,addr=127.0.0.1,clientaddr=127.0.0.1"


def _tool(name, *arguments):
    libraries = f"{TOOLS}/usr/lib/x86_64-linux-gnu:{TOOLS}/lib/x86_64-linux-gnu"
    subprocess.run([f"{TOOLS}/usr/sbin/{name}", *map(str, arguments)], check=True, stdin=subprocess.DEVNULL,
                   env=os.environ | {"LD_LIBRARY_PATH": libraries})


@functools.cache
def _exports():
    """Starts the server, which ends with the guest. Returns the folder above its two exports."""
    top = Path(tempfile.mkdtemp(prefix="exports-"))
    top.chmod(0o755)
    Path("/var/lib/nfs/v4recovery").mkdir(parents=True, exist_ok=True)
    Path("/var/lib/nfs/etab").touch()
    run("/run/job/modprobe", "--all", "nfsd", "nfsv4")
    run("mount", "-t", "nfsd", "nfsd", "/proc/fs/nfsd")
    for number, name in enumerate(["", "root_squash", "no_root_squash"]):
        (top / name).mkdir(exist_ok=True)
        run("mount", "--bind", top / name, top / name)
        options = f"rw,no_subtree_check,fsid={number},{name or 'root_squash'}"
        _tool("exportfs", "-i", "-o", options, f"127.0.0.1:{top / name}")
    _tool("rpc.mountd", "--no-nfs-version", 3)
    _tool("rpc.nfsd", "--no-nfs-version", 3, "--host", "127.0.0.1", 4)
    Path("/proc/fs/nfsd/v4_end_grace").write_text("Y\n")
    return top


class NfsCold(DirectoryCold):
    """A hard mount of a new folder. `on_server` is the same folder, seen without NFS."""

    def __init__(self, path, export="no_root_squash"):
        self.on_server = Path(tempfile.mkdtemp(dir=_exports() / export)) / "cold"
        self.on_server.parent.chmod(0o755)
        self.on_server.mkdir()
        path.mkdir()
        run("mount", "--internal-only", "-t", "nfs4", "-o", MOUNT_OPTIONS,
            f"127.0.0.1:/{export}/{self.on_server.parent.name}", path)
        super().__init__(path / "cold")


@contextlib.contextmanager
def server_cut_off():
    run("/run/busybox", "ip", "link", "set", "lo", "down")
    try:
        yield
    finally:
        run("/run/busybox", "ip", "link", "set", "lo", "up")
