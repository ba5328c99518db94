"""Runs a script on two ranks under torchrun, with the frameworks that tools/test installs."""

import os
from pathlib import Path

from support import REPOSITORY

PYTHON = Path(os.environ.get("TIERFS_FRAMEWORKS", REPOSITORY / ".cache/frameworks"), "bin/python")
MISSING = f"{PYTHON} does not exist: tools/test installs it"
RANKS = 2
ENVIRONMENT = {
    "PYTHONPATH": REPOSITORY / "tools/python", "PYTHONDONTWRITEBYTECODE": 1, "OMP_NUM_THREADS": 1,
    "GLOO_SOCKET_IFNAME": "lo", "CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": 1,
    "HF_HUB_DISABLE_TELEMETRY": 1, "TORCH_CPP_LOG_LEVEL": "ERROR",
}


def torchrun(script, *arguments):
    """The command. It gets a network of its own with only loopback, where any port is free."""
    return ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh",
            "env", *(f"{name}={value}" for name, value in ENVIRONMENT.items()),
            PYTHON, "-m", "torch.distributed.run", "--nproc-per-node", RANKS, "--master-addr", "127.0.0.1",
            script, *arguments]
