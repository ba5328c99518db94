"""What is measured side by side. A peer is a context manager that takes a folder of files, and gives a path
where they can be read and written at the peer's best speed. The first is the yardstick."""

import contextlib

from cold import DirectoryCold
from rig import Rig
from support import MIB

DAY_S = 24 * 3600


@contextlib.contextmanager
def scratch_rig(cold, passthrough=True):
    rig = Rig(lambda _path: DirectoryCold(cold), passthrough, timeout=DAY_S)
    try:
        yield rig
    finally:
        with contextlib.redirect_stdout(None):
            rig.close()


@contextlib.contextmanager
def native(folder):
    yield folder


@contextlib.contextmanager
def tierfs(folder, passthrough=True):
    with scratch_rig(folder, passthrough) as rig:
        rig.mount(hot=16384 * MIB, warm=None, writeback_delay="3s")
        rig.promote()
        if rig.status()["passthrough"] != passthrough:
            raise SystemExit("passthrough is off: it needs Linux 6.9, and a scratch folder not on overlayfs")
        yield rig.mnt


PEERS = {
    "native": native,
    "tierfs": tierfs,
    "tierfs-served": lambda folder: tierfs(folder, passthrough=False),
}
