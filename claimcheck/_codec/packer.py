"""ormsgpack, set to hand every type that msgpack would change to our hook."""

from __future__ import annotations

import sys
from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import Any


def _load() -> Any:
    """The compiled module, kept out of `sys.modules` for the sake of `shared_with_caller`."""
    package = find_spec("ormsgpack")
    spec = package and PathFinder.find_spec(
        "ormsgpack.ormsgpack", package.submodule_search_locations
    )
    if spec is None or spec.loader is None:
        raise ImportError("claim-check needs the ormsgpack package: pip install ormsgpack")
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def shared_with_caller() -> bool:
    """Whether items could hold ormsgpack's own `Ext` or `Fragment`, which bypass the hook."""
    return "ormsgpack" in sys.modules


_ormsgpack = _load()
packb = _ormsgpack.packb
unpackb = _ormsgpack.unpackb
Ext = _ormsgpack.Ext
SORT_KEYS: int = _ormsgpack.OPT_SORT_KEYS
EXACT: int = (
    _ormsgpack.OPT_PASSTHROUGH_BIG_INT
    | _ormsgpack.OPT_PASSTHROUGH_DATACLASS
    | _ormsgpack.OPT_PASSTHROUGH_DATETIME
    | _ormsgpack.OPT_PASSTHROUGH_ENUM
    | _ormsgpack.OPT_PASSTHROUGH_SUBCLASS
    | _ormsgpack.OPT_PASSTHROUGH_TUPLE
    | _ormsgpack.OPT_PASSTHROUGH_UUID
)
