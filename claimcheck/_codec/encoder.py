"""Encode one item exactly, or say where and why it cannot be.

The compiled packer does nearly all the work. `careful` is the slow path: it handles what the
packer refuses (other dict keys, lone surrogates) and finds the path to a value that is at fault.
"""

from __future__ import annotations

import gc
from collections.abc import Callable, Generator
from itertools import chain
from typing import Any, NamedTuple

from .._limits import Limits
from ..errors import InvalidItem, TooLarge, field_name
from . import extensions, records
from .collisions import collide
from .extensions import DICT, FROZENSET, SET, TAGS, TUPLE, Unstorable
from .packer import EXACT, SORT_KEYS, packb

_NATIVE = frozenset({type(None), bool, int, float, str, bytes})
_WALKABLE = _NATIVE | {dict, list, tuple, set, frozenset}
_SCALARS = frozenset(extensions.WRITERS) - {int}
_TUPLE_TAG = TAGS[TUPLE]


class _Converters(dict[type, Callable[[Any], Any]]):
    def __missing__(self, kind: type) -> Callable[[Any], Any]:
        self[kind] = records.converter(kind)
        return self[kind]


class _NeedsCare(Exception):
    """Sends an item to the slow path."""


def _needs_care(value: object) -> Any:
    raise _NeedsCare


def _serve(converters: _Converters, raised: list[BaseException]) -> Generator[Any, Any, None]:
    """The packer's hook. The packer drops what a hook raises, Ctrl-C included.

    Unlike a function, a generator is already inside `try` when a signal handler runs.
    """
    try:
        value = yield
        while True:
            value = yield converters[type(value)](value)
    except GeneratorExit:
        raise
    except BaseException as error:
        raised.append(error)


class Encoder:
    """For one thread at a time. `canonical` gives equal items equal bytes, whatever their order."""

    def __init__(self, limits: Limits, canonical: bool = False) -> None:
        self.options = EXACT | SORT_KEYS if canonical else EXACT
        self._limits = limits
        self._canonical = canonical
        self._converters = _Converters(extensions.WRITERS)
        self._converters[tuple] = lambda value: [_TUPLE_TAG, *value]
        self._converters[set] = self._converters[frozenset] = _needs_care
        self._raised: list[BaseException] = []
        self._start_hook()

    def _start_hook(self) -> None:
        self.hook = _serve(self._converters, self._raised).send
        self.hook(None)

    def encode(self, item: object, index: int) -> bytes:
        try:
            data: bytes = packb(item, self.hook, self.options)
        except TypeError:
            data = b""
        return data if data and self.is_exact(item) else self.careful(item, index)

    def is_exact(self, item: object) -> bool:
        """False if a packed item holds a type that bypasses the hook, such as bytearray."""
        level = [item]
        while level:
            kinds = set(map(type, level))
            if kinds <= _WALKABLE:
                level = gc.get_referents(*level)
                continue
            try:
                level = gc.get_referents(*[v for v in level if type(v) in _WALKABLE]) + [
                    self._converters[type(v)](v)
                    for v in level
                    if type(v) not in _WALKABLE and type(v) not in _SCALARS
                ]
            except Unstorable:
                return False
        return True

    def recover(self) -> None:
        """After the packer failed: pass on an exception that was not ours."""
        if self._raised:
            error = self._raised.pop()
            self._start_hook()
            if not isinstance(error, Unstorable | _NeedsCare):
                raise error

    def careful(self, item: object, index: int) -> bytes:
        self.recover()
        path: list[object] = []
        try:
            data: bytes = packb(self._lower(item, path, False), None, self.options)
        except Unstorable as fault:
            where = "".join(f"[{step}]" for step in path)
            raise InvalidItem(f"item {index}{' at ' if where else ''}{where} {fault}") from None
        except TooLarge:
            raise self._limits.exceeded("max_depth", f"the nesting of item {index}") from None
        return data

    def _lower(self, value: Any, path: list[object], hashed: bool) -> Any:
        """`value` in types that the packer writes as they are. On a fault, `path` leads to it."""
        kind = type(value)
        if kind is str:
            return value if _is_utf8(value) else extensions.write_raw_text(value)
        if kind in _NATIVE and (kind is not int or -(1 << 63) <= value < 1 << 64):
            return value
        if kind in extensions.WRITERS:
            return extensions.WRITERS[kind](value)
        if kind not in _WALKABLE:
            return self._lower(self._converters[kind](value), path, hashed)
        if value and len(path) >= self._limits.max_depth:
            raise TooLarge
        if hashed and kind not in (tuple, frozenset):
            raise Unstorable("is a record used as a set member or dict key; use a list instead")
        if kind is dict:
            return self._lower_dict(value, path)
        unordered = kind is set or kind is frozenset
        members = [self._step(i, v, path, hashed or unordered) for i, v in enumerate(value)]
        if unordered:
            _require_distinct(value, self._converters)
            if self._canonical:
                members.sort(key=packb)
            return [TAGS[SET if kind is set else FROZENSET], *members]
        return members if kind is list else [_TUPLE_TAG, *members]

    def _lower_dict(self, value: dict[Any, Any], path: list[object]) -> Any:
        pairs = [
            (
                self._step(f"key {place}", key, path, True),
                self._step(_Key(key, place), member, path, False),
            )
            for place, (key, member) in enumerate(value.items())
        ]
        _require_distinct(value, self._converters)
        if all(type(key) is str for key, _ in pairs):
            return dict(pairs)
        if self._canonical:
            pairs.sort(key=lambda pair: packb(pair[0]))
        return [TAGS[DICT], *chain.from_iterable(pairs)]

    def _step(self, step: object, value: object, path: list[object], hashed: bool) -> Any:
        path.append(step)
        lowered = self._lower(value, path, hashed)
        path.pop()
        return lowered


class _Key(NamedTuple):
    """A step of a path, spelled out only if there is a fault."""

    key: object
    place: int

    def __str__(self) -> str:
        name = field_name(self.key)
        return f"'{name}'" if name else f"value {self.place}"


def _is_utf8(text: str) -> bool:
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False


def _require_distinct(keys: Any, converters: _Converters) -> None:
    """An enum member and its own value are two keys, but would be read as one."""

    def as_read(key: Any) -> Any:
        kind = type(key)
        if kind is tuple or kind is frozenset:
            return kind(map(as_read, key))
        return key if kind in _NATIVE or kind in _SCALARS else as_read(converters[kind](key))

    plain = keys if set(map(type, keys)) <= _NATIVE else list(map(as_read, keys))
    if collide(plain):
        raise Unstorable("has too many keys or members with one hash; use a list instead")
    if len(set(plain)) != len(keys):
        raise Unstorable("has keys or members that are equal as plain data; use one type for them")
