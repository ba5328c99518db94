"""A rig for benchmarks, over a cold directory that is already there."""

import contextlib

from cold import DirectoryCold
from rig import Rig

DAY_S = 24 * 3600


@contextlib.contextmanager
def scratch_rig(cold, passthrough=True):
    rig = Rig(lambda _path: DirectoryCold(cold), passthrough, timeout=DAY_S)
    try:
        yield rig
    finally:
        with contextlib.redirect_stdout(None):
            rig.close()
