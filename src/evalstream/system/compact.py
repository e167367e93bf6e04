"""A list and a map that stay small with a million entries.

Each holds its first entries as ordinary objects, which is fastest, and packs the rest into bytes.
"""

import functools
import itertools
import struct
import threading
from array import array
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar, overload

import msgspec

T = TypeVar("T")

UNPACKED = 50_000
"""How many entries are held as ordinary objects."""

_BUCKETS = 1 << 13  # a million entries then make buckets of 2 KB, which take a microsecond to search
_AT_ONCE = 1000
_ARRAY_HEADER = struct.Struct(">BH")  # msgpack's, after which come the items
_HASH, _ENTRY = struct.Struct("q"), struct.Struct("qq")
_encode = msgspec.msgpack.Encoder().encode
_decoder = functools.cache(msgspec.msgpack.Decoder)


class CompactList(Sequence[T]):
    """Items of one type that msgspec can encode. Reading one may give a copy, so assign an item to change it."""

    def __init__(self, kind: Any, items: Iterable[T] = ()) -> None:
        self._decode = _decoder(kind).decode
        self._decode_list = _decoder(list[kind]).decode
        self._in_order = True
        """No packed item has been replaced, so neighbours can be decoded together."""
        self._first: list[T] = []
        self._packed = bytearray()
        self._starts, self._ends = array("Q"), array("Q")
        self.extend(items)

    def extend(self, items: Iterable[T]) -> None:
        items = iter(items)
        self._first += itertools.islice(items, max(0, UNPACKED - len(self._first)))
        while encoded := list(map(_encode, itertools.islice(items, _AT_ONCE))):
            bounds = array("Q", itertools.accumulate(map(len, encoded), initial=len(self._packed)))
            self._packed += b"".join(encoded)
            self._starts += bounds[:-1]
            self._ends += bounds[1:]

    def extend_encoded(self, items: bytes) -> None:
        """Add a list of items in msgpack, without decoding those that stay packed."""
        self.extend((self._decode_list if len(self._first) < UNPACKED else _decoder(list[msgspec.Raw]).decode)(items))

    def __len__(self) -> int:
        return len(self._first) + len(self._starts)

    def __iter__(self) -> Iterator[T]:
        if self._in_order:
            runs = map(self._run_from, range(0, len(self._starts), _AT_ONCE))
            return itertools.chain(self._first, itertools.chain.from_iterable(runs))
        packed = map(self._packed.__getitem__, map(slice, self._starts, self._ends))
        return itertools.chain(self._first, map(self._decode, packed))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Sequence)
            and len(self) == len(other)
            and all(ours == theirs for ours, theirs in zip(self, other, strict=True))
        )

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        if not self._starts:
            return self._first[index]
        if isinstance(index, int) and index >= 0:
            return self._item(index)
        position = range(len(self))[index]
        return self._item(position) if isinstance(position, int) else [*map(self._item, position)]

    def __setitem__(self, position: int, item: T) -> None:
        """Replace the item at a position from 0. The bytes of a packed one are not reused."""
        if (at := position - len(self._first)) < 0:
            self._first[position] = item
        else:
            start, self._in_order = len(self._packed), False
            self._packed += _encode(item)
            self._starts[at], self._ends[at] = start, len(self._packed)

    def _run_from(self, at: int) -> list[T]:
        ends = self._ends[at : at + _AT_ONCE]
        items: list[T] = self._decode_list(
            _ARRAY_HEADER.pack(0xDC, len(ends)) + self._packed[self._starts[at] : ends[-1]]
        )
        return items

    def _item(self, position: int) -> T:
        at = position - len(self._first)
        item: T = self._first[position] if at < 0 else self._decode(self._packed[self._starts[at] : self._ends[at]])
        return item


class CompactMap:
    """From texts to integers. Of a packed key only its 64-bit hash is kept, so the keys cannot be listed.

    Two keys are thus mistaken for each other as rarely as two tasks have one digest.
    """

    def __init__(self) -> None:
        self._first: dict[str, int] = {}
        self._buckets: dict[int, bytearray] = defaultdict(bytearray)
        """Each holds a key's hash and then its value, over and over. A key's last value stands."""
        self._unfiled: deque[tuple[array[int], int]] = deque()
        """Runs of hashes from `number`, each with its first value. A search moves them into the buckets."""
        self._filing = threading.Lock()

    def get(self, key: str) -> int | None:
        if (value := self._first.get(key)) is None and (self._unfiled or self._buckets):
            hashed = hash((key,))  # that of the empty text itself is 0, which would be found among the values
            bucket = self._buckets[hashed % _BUCKETS]
            with self._filing:
                while (at := bucket.rfind(_HASH.pack(hashed))) < 0 and self._unfiled:
                    self._file(*self._unfiled.popleft())
            if at >= 0:
                _, value = _ENTRY.unpack_from(bucket, at)
        return value

    def number(self, keys: Iterable[str], start: int = 0) -> None:
        """Give new keys the values from `start` up. Most of the work waits until they are looked up."""
        keys = iter(keys)
        unpacked = list(itertools.islice(keys, max(0, UNPACKED - len(self._first))))
        self._first.update(zip(unpacked, itertools.count(start)))
        start += len(unpacked)
        while hashes := array("q", map(hash, zip(itertools.islice(keys, _AT_ONCE)))):
            self._unfiled.append((hashes, start))
            start += len(hashes)

    def __contains__(self, key: str) -> bool:
        return self.get(key) is not None

    def __setitem__(self, key: str, value: int) -> None:
        if len(self._first) < UNPACKED or key in self._first:
            self._first[key] = value
            return
        if self._unfiled:
            self.get(key)  # files any older value, which must come first
        self._buckets[(hashed := hash((key,))) % _BUCKETS].extend(_ENTRY.pack(hashed, value))

    def _file(self, hashes: Iterable[int], start: int) -> None:
        for value, hashed in enumerate(hashes, start):
            self._buckets[hashed % _BUCKETS].extend(_ENTRY.pack(hashed, value))
