"""Which of a server's refusals are about one change, and which about the whole bucket."""

import pytest

from s3_proxy import error_reply
from support import wait_for

pytestmark = pytest.mark.s3_only


@pytest.mark.parametrize("limit", ["scope_keys", "allow_writes"])
def test_a_batch_delete_is_refused_key_by_key(rig, request, limit):
    request.getfixturevalue(limit)("runs/")
    names = [f"{top}/{n}" for top in ("data", "runs") for n in range(3)]
    rig.mount({name: b"x" for name in [*names, "data/stays", "runs/stays"]}, writeback_delay="1h")
    for name in names:
        (rig / name).unlink()
    rig.flush(expect=None)
    assert sorted(rig.cold.keys()) == ["data/0", "data/1", "data/2", "data/stays", "runs/stays"]
    wait_for(lambda: "access is denied" in rig.log(), "the refusal")
    assert rig.tier("cold")["healthy"]


def test_keys_that_are_denied_everything_refuse_no_change_for_good(rig, proxy):
    """As Ceph answers an expired token."""
    rig.mount()
    rig.wait_scanned()
    proxy.inject(error_reply(403, "AccessDenied"))
    (rig / "f").write_bytes(b"f")
    wait_for(lambda: not rig.tier("cold")["healthy"], "the whole tier to be failing")
    proxy.heal()
    rig.flush()
    assert rig.cold.read("f") == b"f"
