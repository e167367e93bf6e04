"""Strict JSON for any Python value, and the hashes that are built on it."""

import dataclasses
import enum
import hashlib
import itertools
import json
import math
import os
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec


def scrub(text: str) -> str:
    """Replace half a surrogate pair with U+FFFD."""
    if text.isascii():
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def plain(value: Any, *, lenient: bool = False) -> Any:
    """Turn a value into what JSON can hold. With `lenient`, an unknown object becomes its repr."""
    if isinstance(value, enum.Enum):
        return plain(value.value, lenient=lenient)
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return scrub(str(value))
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {scrub(str(key)): plain(item, lenient=lenient) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item, lenient=lenient) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((plain(item, lenient=lenient) for item in value), key=repr)
    try:
        return plain(_unwrap(value), lenient=lenient)
    except TypeError:
        if lenient:
            return scrub(repr(value))
        raise


def _unwrap(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "model_dump"):  # pydantic
        return value.model_dump()
    if hasattr(value, "tolist"):  # numpy and torch
        return value.tolist()
    return msgspec.to_builtins(value)


_in_order = msgspec.json.Encoder()
_sorted = msgspec.json.Encoder(order="sorted")
_blake2b = hashlib.blake2b(digest_size=8)


def dumps(value: Any) -> bytes:
    try:
        return _in_order.encode(value)
    except (TypeError, UnicodeEncodeError):
        return _in_order.encode(plain(value))


def canonical(value: Any) -> bytes:
    """JSON with sorted keys: equal values give equal bytes."""
    try:
        return _sorted.encode(value)
    except (TypeError, UnicodeEncodeError):
        return _sorted.encode(plain(value))


def loads(data: bytes | str) -> Any:
    """Parse JSON, tolerating NaN, lone surrogates and invalid UTF-8. Raises ValueError."""
    try:
        try:
            return msgspec.json.decode(data)
        except (msgspec.DecodeError, UnicodeError):
            text = data if isinstance(data, str) else data.decode("utf-8-sig", "replace")
            return plain(json.loads(text, strict=False))
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


def digest(value: Any) -> str:
    return digest_of_json(canonical(value))


def digests_of_json(many: Iterable[bytes]) -> list[str]:
    """`digest_of_json` of each, in a loop that runs no Python code."""
    encoded = list(many)
    hashers = list(map(hashlib.blake2b.copy, itertools.repeat(_blake2b, len(encoded))))
    list(map(hashlib.blake2b.update, hashers, encoded))
    return list(map(hashlib.blake2b.hexdigest, hashers))


def digest_of_json(encoded: bytes) -> str:
    hasher = _blake2b.copy()  # which is quicker than making one
    hasher.update(encoded)
    return hasher.hexdigest()
