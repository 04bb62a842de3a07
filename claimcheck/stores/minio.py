"""S3 and its look-alikes, through the caller's minio client.

minio's public calls have no conditional put, split large puts, and lose parts of lifecycle
rules, so single requests go through its `_execute`.
"""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any
from urllib.parse import quote
from xml.etree.ElementTree import ParseError

from .base import Entry, Receipt, Rules
from .bucket import (
    TRANSITION_MINIMUM,
    BucketStore,
    Refused,
    after_fork,
    byte_range,
    read_body,
    receipt,
)

_CUSTOMER_KEY = "x-amz-server-side-encryption-customer-"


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
        after_fork(self._client, self._client._http.clear)
        return self._client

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
        # minio raises ValueError for XML that lacks an element or is not UTF-8.
        if isinstance(error, HTTPError | OSError | ParseError | ValueError):
            return self._unreachable(error)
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
                return read_body(response, most)
            finally:
                response.close()
                response.release_conn()

    def _head(self, key: str) -> int:
        return int(self._execute("HEAD", key, self._reading).headers["content-length"])

    def copy(self, source: str, target: str) -> Receipt:
        headers = self._writing | {
            "x-amz-copy-source": quote(f"/{self.bucket}/{self.prefix}{source}"),
            "x-amz-metadata-directive": "REPLACE",
            **{k.replace("x-amz-", "x-amz-copy-source-"): v for k, v in self._reading.items()},
        }
        with self._translating("a copy", source):
            reply = self._execute("PUT", target, headers)
            if b"<CopyObjectResult" not in reply.data:  # S3 reports late failures inside a 200
                raise ValueError("the copy was not confirmed")
            return receipt(reply.headers)

    def _delete(self, objects: list[tuple[str, str | None]]) -> list[tuple[str, str]]:
        from minio.deleteobjects import DeleteObject

        named = [DeleteObject(key, version) for key, version in objects]
        return [(e.name or "", e.code) for e in self.client.remove_objects(self.bucket, named)]

    def _list(self, prefix: str, **options: Any) -> Iterator[Any]:
        with self._translating("a listing"):
            yield from self.client.list_objects(
                self.bucket, self.prefix + prefix, include_version=self.versioned(), **options
            )

    def entries(self, folder: str, after: str = "") -> Iterator[Entry]:
        start = self.prefix + after if after else None
        for found in self._list(folder, recursive=True, start_after=start):
            key = found.object_name.removeprefix(self.prefix)
            yield Entry(key, found.size or 0, found.last_modified, found.version_id)

    def folders(self) -> list[str]:
        names = {found.object_name for found in self._list("claims-") if found.is_dir}
        return sorted(name.removeprefix(self.prefix) for name in names)

    def now(self) -> datetime:
        query = {"list-type": "2", "max-keys": "1", "prefix": self.prefix}
        with self._translating("a listing"):
            reply = self._execute("GET", None, {}, query_params=query)
        return receipt(reply.headers).now or super().now()

    def _versioning(self) -> str | None:
        status: str | None = self.client.get_bucket_versioning(self.bucket).status
        return status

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
