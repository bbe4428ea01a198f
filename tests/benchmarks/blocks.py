"""Writes blocks in Prometheus's own format, for a past too large for promtool to backfill.

promtool parses each sample from text, and a week of 8,000 GPUs has over a billion. Here series
with the same values point to the same chunks, so only the index grows with the fleet. Prometheus
decodes a chunk for each series all the same, but it never waits for a disk.
"""

import ctypes
import json
import os
import struct
import subprocess
from collections import defaultdict
from functools import cache
from itertools import pairwise

CHUNK_SAMPLES = 120  # As Prometheus cuts them.
XOR_ENCODING = b"\x01"
CRC32C = """
unsigned crc(const unsigned char *at, long size) {
    unsigned sum = ~0u;
    while (size--) {
        sum ^= *at++;
        for (int bit = 0; bit < 8; bit++) sum = sum >> 1 ^ (0x82f63b78 & -(sum & 1));
    }
    return ~sum;
}
"""


def checksum_in(folder):
    """A function for the checksum that the format uses. In Python it would take minutes."""
    compile_it = [os.environ.get("CC", "cc"), "-O2", "-shared", "-fPIC", "-xc", "-", "-o", "crc.so"]
    subprocess.run(compile_it, input=CRC32C, text=True, cwd=folder, check=True)
    crc = ctypes.CDLL(str(folder / "crc.so")).crc
    crc.argtypes, crc.restype = (ctypes.c_char_p, ctypes.c_long), ctypes.c_uint
    return lambda data: struct.pack(">I", crc(data, len(data)))


@cache
def _unsigned(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _unsigned(number >> 7)


def _signed(number):
    return _unsigned(number << 1 ^ number >> 63)


def _sized(content):
    return _unsigned(len(content)) + content


def _bits(content):
    return "".join(f"{byte:08b}" for byte in content)


def _chunk(first_time, interval, values):
    """Gorilla's encoding: each value as its difference from the last, at an even pace."""
    words = [int.from_bytes(struct.pack(">d", value)) for value in values]
    bits, window = _bits(_signed(first_time)) + f"{words[0]:064b}", None
    for number, (previous, word) in enumerate(pairwise(words)):
        bits += "0" if number else _bits(_unsigned(interval))
        change = f"{previous ^ word:064b}"
        if previous == word:
            bits += "0"
            continue
        start, end = min(change.index("1"), 31), change.rindex("1") + 1
        if window and window.start <= start and end <= window.stop:
            bits += "10" + change[window]
        else:
            window = slice(start, end)
            bits += f"11{start:05b}{(end - start) % 64:06b}{change[window]}"
    bits += "0" * (-len(bits) % 8)
    return struct.pack(">H", len(values)) + int(bits, 2).to_bytes(len(bits) // 8)


class Block:
    """`size` scrapes, `interval` seconds apart. They are numbered from the one at `origin`."""

    def __init__(self, origin, interval, first, size, checksum):
        self._origin, self._interval = origin * 1000, interval * 1000
        self._first, self._end, self._checksum = first, first + size, checksum
        self._chunks = bytearray(struct.pack(">IB3x", 0x85BD40DD, 1))
        self._offsets, self._listings, self._series = {}, {}, {}

    def add(self, labels, runs):
        """A run is (first scrape, end, value). The value may be a function of the scrape."""
        clipped = ((max(start, self._first), min(end, self._end), one) for start, end, one in runs)
        if runs := tuple(run for run in clipped if run[0] < run[1]):
            if runs not in self._listings:
                self._listings[runs] = self._listing(runs)
            self._series[tuple(sorted(labels.items()))] = self._listings[runs]

    def _time(self, scrape):
        return self._origin + scrape * self._interval

    def _offset_of(self, start, end, value):
        if (start, end, value) not in self._offsets:
            values = [value(n) if callable(value) else value for n in range(start, end)]
            data = _chunk(self._time(start), self._interval, values)
            self._offsets[start, end, value] = len(self._chunks)
            self._chunks += _unsigned(len(data)) + self._checked(XOR_ENCODING + data)
        return self._offsets[start, end, value]

    def _listing(self, runs):
        """A series' chunks, as the index lists them: each relative to the one before."""
        entries, last_time, last_offset = [], 0, 0
        for start, end, value in runs:
            cuts = range(start - start % CHUNK_SAMPLES + CHUNK_SAMPLES, end, CHUNK_SAMPLES)
            for since, until in pairwise([start, *cuts, end]):
                offset = self._offset_of(since, until, value)
                first_time, length = self._time(since), (until - 1 - since) * self._interval
                of_time, of_offset = (_unsigned, _signed) if entries else (_signed, _unsigned)
                entries.append(
                    of_time(first_time - last_time)
                    + _unsigned(length)
                    + of_offset(offset - last_offset)
                )
                last_time, last_offset = first_time + length, offset
        return _unsigned(len(entries)) + b"".join(entries)

    def _checked(self, content):
        return content + self._checksum(content)

    def _table(self, entries):
        content = struct.pack(">I", len(entries)) + b"".join(entries)
        return struct.pack(">I", len(content)) + self._checked(content)

    def _index(self):
        symbols = sorted(
            {"", *(text for labels in self._series for pair in labels for text in pair)}
        )
        numbers = {text: _unsigned(number) for number, text in enumerate(symbols)}
        index = bytearray(struct.pack(">IB", 0xBAAAD700, 2))
        symbols_at = len(index)
        index += self._table([_sized(text.encode()) for text in symbols])
        series_at, postings = len(index), defaultdict(list)
        for labels in sorted(self._series):
            index += bytes(-len(index) % 16)
            reference = struct.pack(">I", len(index) // 16)
            for pair in (("", ""), *labels):  # The empty pair lists every series.
                postings[pair].append(reference)
            named = b"".join(numbers[name] + numbers[value] for name, value in labels)
            content = _unsigned(len(labels)) + named + self._series[labels]
            index += _unsigned(len(content)) + self._checked(content)
        index += bytes(-len(index) % 4)
        postings_at, places = len(index), []
        for name, value in sorted(postings):
            pair = _unsigned(2) + _sized(name.encode()) + _sized(value.encode())
            places.append(pair + _unsigned(len(index)))
            index += self._table(postings[name, value])
        places_at = len(index)
        index += self._table(places)
        contents = symbols_at, series_at, postings_at, places_at, postings_at, places_at
        return index + self._checked(struct.pack(">6Q", *contents))

    def write(self, data_folder):
        name = f"{self._time(self._first):026}"  # Any 26 digits are a ULID.
        (data_folder / name / "chunks").mkdir(parents=True)
        (data_folder / name / "chunks/000001").write_bytes(self._chunks)
        (data_folder / name / "index").write_bytes(self._index())
        times = {"minTime": self._time(self._first), "maxTime": self._time(self._end)}
        meta = {"ulid": name, **times, "compaction": {"level": 1, "sources": [name]}, "version": 1}
        (data_folder / name / "meta.json").write_text(json.dumps(meta))
