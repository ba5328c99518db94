"""Reads of records from a large file, as a language model's loader makes them. The benchmarks use it too."""

import contextlib
import itertools
import mmap
import os
import random
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from support import CHUNK, KIB, assert_same, opened, wait_for

RECORD = 8 * KIB
RECORDS_PER_CHUNK = CHUNK // RECORD


def uniform(seed, count, first, chunks):
    """Offsets of records, drawn with replacement from a run of chunks."""
    chance = random.Random(seed)
    return [first * CHUNK + RECORD * chance.randrange(chunks * RECORDS_PER_CHUNK) for _ in range(count)]


def zipf(seed, count, chunks, exponent=0.9):
    """Which chunks are the popular ones does not depend on the seed."""
    ranked = random.Random(0).sample(range(chunks), chunks)
    weights = list(itertools.accumulate((rank + 1) ** -exponent for rank in range(chunks)))
    chance = random.Random(seed)
    return [chunk * CHUNK + RECORD * chance.randrange(RECORDS_PER_CHUNK)
            for chunk in chance.choices(ranked, cum_weights=weights, k=count)]


class Lru:
    def __init__(self, chunks):
        self.chunks, self.held = chunks, OrderedDict()

    def hit_ratio(self, offsets):
        hits = 0
        for offset in offsets:
            hits += self.held.pop(offset // CHUNK, False)
            self.held[offset // CHUNK] = True
            if len(self.held) > self.chunks:
                self.held.popitem(last=False)
        return hits / len(offsets)


@dataclass
class Traffic:
    from_flash: float  # The share of the bytes that were asked for.
    from_hot: float
    fetched: int
    written: int


class Sampler:
    """Reads round the page cache, so that the daemon sees every read, as it would of a file larger than
    memory. Unless `data` is None, each record is compared with it."""

    def __init__(self, rig, fd, data):
        self.rig, self.fd, self.data = rig, fd, data

    def _read(self, offsets, size):
        with mmap.mmap(-1, size) as buffer:
            for offset in offsets:
                got = os.preadv(self.fd, [buffer], offset)
                if self.data is not None:
                    assert_same(buffer[:got], self.data[offset:offset + size], f"the record at {offset}")

    def _counters(self):
        tiers = {tier["name"]: tier for tier in self.rig.peek()["tiers"]}
        flash = [tiers[name] for name in tiers.keys() - {"cold"}]
        return (sum(tier["served_bytes"] for tier in flash), tiers["hot"]["served_bytes"],
                tiers["cold"]["read_bytes"], sum(tier["written_bytes"] for tier in flash))

    def read(self, offsets, size=RECORD, readers=1):
        before = self._counters()
        with ThreadPoolExecutor(readers) as pool:
            list(pool.map(lambda n: self._read(offsets[n::readers], size), range(readers)))
        flash, hot, fetched, written = (now - then for now, then in zip(self._counters(), before))
        return Traffic(flash / (len(offsets) * size), hot / (len(offsets) * size), fetched, written)

    def load(self, chunks):
        """Reads a record of each in turn. A chunk that is being stored counts twice for a moment, and so
        could keep the next out of the last of the room."""
        for chunk in chunks:
            self._read([chunk * CHUNK + RECORD], RECORD)
            wait_for(lambda: not self.rig.peek()["buffer_bytes"], "the chunk to be stored")

    def scan(self, first, chunks):
        return self.read(range(first * CHUNK, (first + chunks) * CHUNK, CHUNK), CHUNK)


@contextlib.contextmanager
def sampling(rig, name, data=None):
    with opened(rig / name, os.O_RDONLY | os.O_DIRECT) as fd:
        yield Sampler(rig, fd, data)
