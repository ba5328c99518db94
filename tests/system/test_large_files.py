"""Large files arrive in chunks."""

import os

from support import CHUNK, MIB, assert_same, opened, pattern, read_mapped, read_range, wait_for

DATA = pattern("large", 48 * CHUNK + 123)


def mount_known(rig, tree):
    """An open also fetches the first chunk while the mode is in doubt, as it is if the scan comes second."""
    rig.mount(tree)
    rig.wait_scanned()
    for name in tree:
        (rig / name).stat()


def test_a_few_bytes_do_not_fetch_the_file_and_survive_a_remount(rig):
    mount_known(rig, {"f": DATA})
    offset = 30 * CHUNK + 5
    assert read_range(rig / "f", offset, 100) == DATA[offset:offset + 100]
    wait_for(lambda: rig.where("f")["local_bytes"], "the chunk to be stored")
    assert rig.tier("cold")["read_bytes"] <= 4 * CHUNK
    rig.remount()
    where = rig.where("f")
    assert (where["tier"], where["partial_tier"]) == ("cold", "hot")
    assert CHUNK <= where["local_bytes"] <= 4 * CHUNK
    assert read_range(rig / "f", offset, 100) == DATA[offset:offset + 100]
    assert rig.tier("cold")["read_bytes"] == 0
    assert_same(read_mapped(rig / "f"), DATA)


def test_a_file_that_was_mostly_read_is_completed_with_no_chunk_fetched_twice(rig):
    rig.mount({"f": DATA})
    with opened(rig / "f") as fd:
        assert_same(os.pread(fd, 30 * CHUNK, 0), DATA[:30 * CHUNK])
        wait_for(lambda: rig.where("f")["local_bytes"] > len(DATA) / 2, "the half that a close looks for")
    rig.wait_tier("f", "hot")
    assert_same((rig / "f").read_bytes(), DATA)
    assert len(DATA) <= rig.tier("cold")["read_bytes"] <= 1.1 * len(DATA)


def test_a_file_larger_than_flash_is_read_and_partly_cached(rig):
    rig.mount({"f": DATA}, hot=16 * MIB, warm=None)
    assert_same((rig / "f").read_bytes(), DATA)
    wait_for(lambda: rig.where("f")["local_bytes"] >= 8 * MIB, "chunks to be stored")
    rig.remount()
    assert_same((rig / "f").read_bytes(), DATA)
    assert rig.tier("cold")["read_bytes"] <= len(DATA) - 8 * MIB
    assert rig.tier("hot")["used_bytes"] <= 16 * MIB
    assert sum(copy.stat().st_blocks * 512 for copy in rig.copies("hot")) <= 17 * MIB


def test_a_partial_copy_can_be_promoted_or_dropped(rig):
    mount_known(rig, {"kept": DATA, "dropped": DATA})
    for name in "kept", "dropped":
        read_range(rig / name, 9 * CHUNK, 1)
        wait_for(lambda: rig.where(name)["local_bytes"], "the chunk to be stored")
    rig.promote("kept")
    rig.demote("dropped")
    assert (rig.where("kept")["tier"], rig.where("dropped")["local_bytes"]) == ("hot", 0)
    assert rig.flash("files") == 1
    assert_same((rig / "kept").read_bytes(), DATA)


def test_a_write_to_a_partial_copy_keeps_the_rest(rig):
    rig.mount({"f": DATA})
    with open(rig / "f", "rb", buffering=0) as reader:
        assert reader.read(10) == DATA[:10]
        with open(rig / "f", "r+b") as writer:
            writer.write(b"0123456789abcdef")
        assert reader.read(6) == b"abcdef"
    rig.flush()
    assert_same(rig.cold.read("f"), b"0123456789abcdef" + DATA[16:])
