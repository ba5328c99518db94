"""Mappings, which may outlive the descriptor that made them."""

import contextlib
import ctypes
import mmap
import os

import pytest

from support import CHUNK, KIB, assert_same, libc, opened, pattern, wait_for

libc.mmap.restype = ctypes.c_void_p
libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


@contextlib.contextmanager
def mapped(path, writable=False, flags=mmap.MAP_SHARED):
    """Keeps no descriptor open, unlike Python's mmap."""
    with opened(path, os.O_RDWR if writable else os.O_RDONLY) as fd:
        size = os.fstat(fd).st_size
        address = libc.mmap(None, size, mmap.PROT_READ | mmap.PROT_WRITE * writable, flags, fd, 0)
    assert address != ctypes.c_void_p(-1).value, os.strerror(ctypes.get_errno())
    try:
        yield (ctypes.c_char * size).from_address(address)
    finally:
        libc.munmap(address, size)


def test_a_large_cold_file_is_mapped_and_read_backwards(rig):
    data = pattern("f", 6 * CHUNK + 100)
    rig.mount({"f": data})
    with mapped(rig / "f") as memory:
        for offset in range(len(data) - 50, 0, -300_000):
            assert memory[offset:offset + 50] == data[offset:offset + 50]


@pytest.mark.short_kernel_run
def test_stores_after_close_reach_the_cold_tier(rig):
    rig.mount({"f": bytes(8 * KIB)})
    with mapped(rig / "f", writable=True) as memory:
        memory[:5] = b"first"
        assert (rig / "f").read_bytes()[:5] == b"first"
        rig.flush()
        assert rig.cold.read("f")[:5] == b"first"
        # A second store to a dirty page changes no timestamp.
        memory[:5] = b"again"
    wait_for(lambda: rig.cold.read("f")[:5] == b"again", "the second store to be written back")
    rig.demote("f")
    assert_same((rig / "f").read_bytes(), b"again" + bytes(8 * KIB - 5))


@pytest.mark.directory_only
def test_a_mapping_and_write_see_each_other(rig):
    rig.mount({"f": bytes(8 * KIB)})
    with mapped(rig / "f", writable=True) as memory, opened(rig / "f", os.O_RDWR) as fd:
        os.pwrite(fd, b"written", 4093)
        assert memory[4093:4100] == b"written"
        memory[10:16] = b"stored"
        assert os.pread(fd, 6, 10) == b"stored"


@pytest.mark.directory_only
def test_a_private_mapping_changes_nothing(rig):
    rig.mount({"f": b"original"})
    with mapped(rig / "f", writable=True, flags=mmap.MAP_PRIVATE) as memory:
        memory[:] = b"scribble"
    rig.flush()
    assert (rig / "f").read_bytes() == rig.cold.read("f") == b"original"


@pytest.mark.directory_only
def test_a_mapped_file_is_not_moved(rig):
    data = pattern("f", 64 * KIB)
    rig.mount({"mapped.bin": data})
    rig.promote()
    with mapped(rig / "mapped.bin") as memory:
        assert "mapped.bin" in rig.demote(expect=1).stderr
        assert rig.where("mapped.bin")["tier"] == "hot"
        assert_same(memory[:], data)
    rig.demote()
    assert rig.where("mapped.bin")["tier"] == "cold"


@pytest.mark.directory_only
def test_a_mapping_outlives_its_file(rig):
    data = pattern("f", 3 * CHUNK)
    rig.mount({"f": data})
    with mapped(rig / "f") as memory:
        (rig / "f").unlink()
        (rig / "f").write_bytes(b"another")
        rig.flush()
        assert_same(memory[:], data)
