"""`rig` is a scratch mount, not yet mounted. A test that takes it runs once for each variant below."""

import contextlib
import ctypes
import os
import subprocess

import pytest

import nfs
import s3_servers
from cold import DirectoryCold, S3Cold
from rig import BINARY, KERNEL_HAS_PASSTHROUGH, Rig
from s3_profiles import PROFILES
from s3_proxy import s3_proxy

CLONE_NEWNS = 0x20000
EVERY_VARIANT = ["dir-passthrough", "dir-served", "s3-passthrough", "s3-served"]
DIRECTORY_COLD = nfs.NfsCold if os.environ.get("TIERFS_COLD_ON") == "nfs" else DirectoryCold

collect_ignore = [] if nfs.TOOLS else ["test_nfs.py", "test_exfat.py"]  # They need the guest's kernel.


def pytest_generate_tests(metafunc):
    if "rig" not in metafunc.fixturenames:
        return
    marked = metafunc.definition.get_closest_marker
    if marked("once"):
        variants = ["dir"]
    elif marked("s3_only"):
        variants = ["s3"]
    elif marked("directory_only"):
        variants = EVERY_VARIANT[:2] if KERNEL_HAS_PASSTHROUGH else ["dir-served"]
    elif os.environ.get("TIERFS_EVERY_VARIANT"):
        variants = EVERY_VARIANT
    else:
        # Each store and each data path.
        variants = ["dir-passthrough" if KERNEL_HAS_PASSTHROUGH else "dir-served", "s3-served"]
    if marked("only_with_defaults"):
        variants = ["dir-defaults", "s3-defaults"]
    if marked("also_with_defaults"):
        if not marked("once") and not marked("s3_only"):
            variants = [*variants, "dir-defaults"]
        if not marked("directory_only"):
            variants = [*variants, "s3-defaults"]
    metafunc.parametrize("rig", variants, indirect=True)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    report = (yield).get_result()
    if call.when == "call" and report.failed and "rig" in item.funcargs:
        report.sections.append(("daemon log", item.funcargs["rig"].log()[-8000:]))


@pytest.fixture(scope="session", autouse=True)
def own_mounts():
    """A test that makes a mount namespace would otherwise copy, and so keep alive, other workers' mounts."""
    if os.geteuid() == 0:
        assert ctypes.CDLL(None).unshare(CLONE_NEWNS) == 0
        subprocess.run(["mount", "--make-rprivate", "/"], check=True)


@pytest.fixture(scope="session")
def cold_s3_server():
    try:
        s3_servers.server_kind()
    except s3_servers.NoServer as reason:
        pytest.skip(str(reason))
    with s3_servers.s3_server() as server:
        yield server


@pytest.fixture
def make_s3_cold(cold_s3_server, request):
    """TIERFS_S3_PROFILE, or a test's s3_profile mark, makes the server seem like another service."""
    marker = request.node.get_closest_marker("s3_profile")
    profile = marker.args[0] if marker else os.environ.get("TIERFS_S3_PROFILE")
    if not profile:
        yield lambda _path: S3Cold(cold_s3_server)
        return
    assert profile in PROFILES, f"TIERFS_S3_PROFILE must be one of {', '.join(PROFILES)}"
    if "sse" in PROFILES[profile].mount_settings and cold_s3_server.kind == "ceph":
        pytest.skip("this Ceph cannot encrypt")
    with s3_proxy(cold_s3_server.endpoint, profile=profile, secret_key=cold_s3_server.secret_key) as service:
        def make(_path):
            cold = S3Cold(cold_s3_server)
            cold.settings |= {"endpoint": service.endpoint} | PROFILES[profile].mount_settings
            cold.environment["AWS_ENDPOINT_URL"] = service.endpoint
            return cold
        yield make


@pytest.fixture
def proxy(rig):
    """Stands between the rig and its S3 server."""
    made = rig.undo.enter_context(s3_proxy(rig.cold.settings["endpoint"]))
    rig.cold.settings["endpoint"] = made.endpoint
    return made


@pytest.fixture
def allow_writes(rig, proxy):
    """allow_writes("runs/") denies every other change from then on, and allow_writes() all of them.
    allow_writes("") lifts that."""
    return lambda *prefixes: proxy.set(writable=[rig.cold.PREFIX + prefix for prefix in prefixes])


@pytest.fixture
def scope_keys(rig, cold_s3_server):
    """Like allow_writes, with keys that the server itself limits. It holds from the next mount."""
    def scope(*prefixes):
        try:
            writable = [rig.cold.PREFIX + prefix for prefix in prefixes]
            rig.environment |= cold_s3_server.scoped_keys(rig.cold.bucket, writable)
        except s3_servers.NoServer as reason:
            pytest.skip(str(reason))
    return scope


@pytest.fixture
def make_nodes(rig):
    """Gives `rig` and some more like it, over the same cold tier."""
    with contextlib.ExitStack() as closing:
        def make(count):
            others = [rig.neighbour() for _ in range(count - 1)]
            for other in others:
                closing.callback(other.close)
            return [rig, *others]
        yield make


@pytest.fixture
def rig(request):
    store, _, data_path = request.param.partition("-")
    assert BINARY.exists(), f"{BINARY} does not exist: build it, or set TIERFS_BINARY"
    if os.geteuid() != 0:
        pytest.skip("system tests need root")
    if data_path == "passthrough" and not KERNEL_HAS_PASSTHROUGH:
        pytest.skip("FUSE passthrough needs Linux 6.9")
    make_cold = request.getfixturevalue("make_s3_cold") if store == "s3" else DIRECTORY_COLD
    marker = request.node.get_closest_marker("timeout")
    timeout = marker.args[0] if marker else int(request.config.getini("timeout"))
    os.umask(0o022)
    made = Rig(make_cold, passthrough=data_path != "served", timeout=timeout)
    if data_path == "defaults":
        made.mount_defaults.clear()
    if request.node.get_closest_marker("no_prefetch"):
        made.mount_defaults["prefetch"] = False
    yield made
    made.close()
