"""Where blobs live. An SDK is imported only when a store first needs it."""

from __future__ import annotations

import os
import re
from urllib.parse import unquote, urlsplit

from ..errors import quoted
from ._base import Entry, Receipt, Store
from ._folder import FolderStore
from ._memory import MemoryStore
from ._minio import MinioStore
from ._obstore import ObstoreStore
from ._s3 import S3Store

__all__ = [
    "Entry",
    "FolderStore",
    "MemoryStore",
    "MinioStore",
    "ObstoreStore",
    "Receipt",
    "S3Store",
    "Store",
    "open_store",
]


def open_store(location: str | os.PathLike[str]) -> Store:
    """The store at a URL or in a folder."""
    if not isinstance(location, str | os.PathLike) or location == "":
        raise ValueError("store must be a Store, a URL such as s3://bucket/prefix, or a folder")
    if not isinstance(location, str) or not re.match(r"\s*[A-Za-z][A-Za-z0-9+.-]+:/", location):
        return FolderStore(location)
    scheme, separator, rest = location.strip().partition("://")
    bucket, _, prefix = rest.partition("/")
    match scheme.lower():
        case "s3":
            return S3Store(bucket, prefix)
        case "gs" | "az":
            return ObstoreStore(location.strip())
        case "memory":
            return MemoryStore()
        case "file" if bucket in ("", "localhost"):
            return FolderStore(unquote(urlsplit(location).path))
    raise ValueError(
        f"cannot use a store URL that starts with {quoted(scheme.split(':')[0] + separator)};"
        " use s3://, gs://, az://, memory://, file:/// or a folder"
    )
