"""S3 and its look-alikes, through the caller's minio client.

minio's public calls have no conditional put, split large puts, lose parts of lifecycle rules
and hide where a listing's pages end, so requests go through its `_execute`.
"""

from __future__ import annotations

import base64
import copy
import hashlib
import math
import time
from collections.abc import Iterator, Mapping
from datetime import datetime
from functools import partial
from typing import Any
from urllib.parse import quote
from xml.etree.ElementTree import ParseError, fromstring

from ._base import Entry, Receipt, Rules, request_deadline
from ._bucket import TRANSITION_MINIMUM, BucketStore, Page, after_fork, byte_range, receipt
from ._remote import Refused, read_body

_CUSTOMER_KEY = "x-amz-server-side-encryption-customer-"


class _WithinDeadline:
    """Left to itself, minio holds a thread and a blob for half an hour on a silent server."""

    def __init__(self, connections: Any) -> None:
        self._connections = connections

    def urlopen(self, method: str, url: str, **options: Any) -> Any:
        from urllib3 import Retry, Timeout

        left = request_deadline.get() - time.monotonic()
        if left < math.inf:
            settings = self._connections.connection_pool_kw
            own = settings.get("timeout")
            timeout: Any = own.clone() if isinstance(own, Timeout) else Timeout.from_float(own)
            timeout.total = max(0.01, min(left, timeout.total or left))
            retries = Retry.from_int(settings.get("retries")).new(read=0)
            options |= {"timeout": timeout, "retries": retries}
        return self._connections.urlopen(method, url, **options)

    def clear(self) -> None:
        """minio calls this when the twin is dropped."""


class MinioStore(BucketStore):
    """`headers` go on every object written, such as {"x-amz-storage-class": "STANDARD_IA"}."""

    def __init__(
        self, client: Any, bucket: str, prefix: str = "", headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(bucket, prefix)
        self._client = client
        self._writing = {name.lower(): value for name, value in (headers or {}).items()}
        self._reading = {k: v for k, v in self._writing.items() if k.startswith(_CUSTOMER_KEY)}

    @property
    def client(self) -> Any:
        """A twin of the caller's client, on the same connections."""
        after_fork(self._client, self._client._http.clear)
        twin = copy.copy(self._client)
        twin._http = _WithinDeadline(self._client._http)
        return twin

    def _execute(
        self, method: str, key: str | None, headers: Mapping[str, str], **more: Any
    ) -> Any:
        name = None if key is None else self.prefix + key
        return self.client._execute(method, self.bucket, name, headers=dict(headers), **more)

    def _explain(self, error: Exception) -> Exception:
        from minio.error import InvalidResponseError, S3Error, ServerError
        from urllib3.exceptions import HTTPError

        if isinstance(error, S3Error):
            return Refused(error.response.status, str(error.code))
        if isinstance(error, ServerError):
            return Refused(error.status_code, "")
        if isinstance(error, InvalidResponseError):
            return Refused(error._code, "")
        if isinstance(error, HTTPError | OSError | ParseError | UnicodeDecodeError):
            return self._unreachable(error)
        if isinstance(error, ValueError):  # from its credential providers and argument checks
            return self._unusable("minio", error)
        return error

    def _put(self, key: str, data: bytes, only_new: bool) -> Mapping[str, str]:
        headers = self._writing | ({"If-None-Match": "*"} if only_new else {})
        reply: Mapping[str, str] = self._execute(
            "PUT", key, headers, body=data, no_body_trace=True
        ).headers
        return reply

    def get(self, key: str, most: int, start: int | None = None) -> bytes:
        headers = self._reading | ({} if start is None else {"Range": byte_range(most, start)})
        with self._translating("a read", key):
            response = self._execute("GET", key, headers, preload_content=False)
            try:
                return read_body(partial(response.read1, decode_content=False), most)
            finally:
                response.close()
                response.release_conn()

    def _head(self, key: str) -> int:
        return int(self._execute("HEAD", key, self._reading).headers["content-length"])

    def copy(self, source: str, target: str) -> Receipt:
        headers = self._writing | {
            "x-amz-copy-source": quote(f"/{self.bucket}/{self.prefix}{source}"),
            "x-amz-metadata-directive": "REPLACE",
            **({"x-amz-tagging-directive": "REPLACE"} if "x-amz-tagging" in self._writing else {}),
            **{k.replace("x-amz-", "x-amz-copy-source-"): v for k, v in self._reading.items()},
        }
        with self._translating("a copy", source):
            reply = self._execute("PUT", target, headers)
            if b"<CopyObjectResult" not in reply.data:  # S3 reports late failures inside a 200
                raise Refused(200, "InternalError")
            return receipt(reply.headers)

    def _delete(self, objects: list[tuple[str, str | None]]) -> list[tuple[str, str]]:
        from minio.deleteobjects import DeleteObject

        named = [DeleteObject(key, version) for key, version in objects]
        return [(e.name or "", e.code) for e in self.client.remove_objects(self.bucket, named)]

    def _pages(self, prefix: str, after: str, delimiter: str, versions: bool) -> Iterator[Page]:
        from minio.datatypes import parse_list_objects

        fixed = {"versions": ""} if versions else {"list-type": "2"}
        fixed |= {"prefix": prefix, "encoding-type": "url"}
        place: dict[str, str | None] = {"key-marker" if versions else "start-after": after}
        more = True
        while more:
            query = fixed | {k: v for k, v in (place | {"delimiter": delimiter}).items() if v}
            reply = self._execute("GET", None, {}, query_params=query)
            found, more, marker, version = parse_list_objects(reply)
            yield _page(found)
            place = {"key-marker" if versions else "continuation-token": marker}
            place["version-id-marker"] = version

    def now(self) -> datetime:
        query = {"list-type": "2", "max-keys": "1", "prefix": self.prefix}
        with self._translating("a listing"):
            reply = self._execute("GET", None, {}, query_params=query)
        return receipt(reply.headers).now or super().now()

    def _versioning(self) -> str | None:
        reply = self._execute("GET", None, {}, query_params={"versioning": ""})
        return fromstring(reply.data).findtext("{*}Status")

    def _read_rules(self) -> Rules:
        reply = self._execute("GET", None, {}, query_params={"lifecycle": ""})
        return Rules(reply.data, reply.headers.get(TRANSITION_MINIMUM))

    def write_rules(self, rules: Rules) -> None:
        digest = hashlib.md5(rules.xml, usedforsecurity=False).digest()
        headers = {"Content-MD5": base64.b64encode(digest).decode()}
        if rules.transition_minimum:
            headers[TRANSITION_MINIMUM] = rules.transition_minimum
        with self._translating("a write of its rules"):
            self._execute("PUT", None, headers, body=rules.xml, query_params={"lifecycle": ""})


def _page(found: list[Any]) -> Page:
    """Only a common prefix has no time; `is_dir` holds for an object named like a folder too."""
    return Page(
        [
            Entry(each.object_name, each.size or 0, each.last_modified, each.version_id)
            for each in found
            if each.last_modified
        ],
        [each.object_name for each in found if not each.last_modified],
    )
