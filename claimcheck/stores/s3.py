"""S3 and its look-alikes, through boto3."""

from __future__ import annotations

import base64
import copy
import hashlib
import zlib
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from typing import Any

from ..errors import StoreMisconfigured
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

_CUSTOMER_KEY = ("SSECustomerAlgorithm", "SSECustomerKey", "SSECustomerKeyMD5")
_ON_EVERY_CALL = ("RequestPayer", "ExpectedBucketOwner")
_OURS = {"Bucket", "Key", "Body", "IfNoneMatch", "IfMatch", "ContentLength", "ContentMD5"}


class S3Store(BucketStore):
    """`put_options` are PutObject's own, such as `StorageClass` or `SSEKMSKeyId`."""

    def __init__(
        self, bucket: str, prefix: str = "", client: Any = None, **put_options: Any
    ) -> None:
        super().__init__(bucket, prefix)
        self._owns_client = client is None
        self._client = self._new_client() if client is None else client
        known = self._parameters("PutObject") - _OURS
        if unknown := sorted(put_options.keys() - known):
            raise ValueError(f"{unknown} are no put options; use PutObject's, like StorageClass")
        self._put_options = put_options
        self._common = {"Bucket": bucket} | self._options(_ON_EVERY_CALL)
        self._reading = self._common | self._options(_CUSTOMER_KEY)

    def _new_client(self) -> Any:
        import boto3
        from botocore.config import Config

        config = Config(connect_timeout=5, read_timeout=20, max_pool_connections=64)
        with self._translating("the set-up of a client"):
            return boto3.Session().client("s3", config=config)

    def _parameters(self, operation: str) -> set[str]:
        return set(self._client.meta.service_model.operation_model(operation).input_shape.members)

    def _options(self, names: Any) -> dict[str, Any]:
        return {name: value for name, value in self._put_options.items() if name in names}

    @property
    def client(self) -> Any:
        after_fork(self._client, self._client.close)
        return self._client

    def _twin(self, event: str, handler: Callable[..., None]) -> Any:
        """The client with one more event handler, which the caller's client never sees."""
        twin = object.__new__(type(self.client))
        twin.__dict__.update(self.client.__dict__)
        twin.meta = copy.copy(twin.meta)
        twin.meta.events = copy.copy(twin.meta.events)
        twin.meta.events.register(event, handler)
        return twin

    def _explain(self, error: Exception) -> Exception:
        import urllib3
        from botocore import exceptions as boto
        from botocore.parsers import ResponseParserError

        if isinstance(error, boto.ClientError):
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            return Refused(status, str(error.response.get("Error", {}).get("Code")))
        if isinstance(
            error,
            boto.ConnectionError
            | boto.HTTPClientError
            | boto.IncompleteReadError
            | ResponseParserError
            | urllib3.exceptions.HTTPError
            | OSError,
        ):
            return self._unreachable(error)
        if isinstance(error, boto.BotoCoreError):
            return StoreMisconfigured(
                f"boto3 cannot use {self.url} ({type(error).__name__});"
                " check its credentials, region, endpoint and the put options"
            )
        return error

    def _put(self, key: str, data: bytes, only_new: bool) -> Mapping[str, str]:
        options = self._put_options | ({"IfNoneMatch": "*"} if only_new else {})
        client = self.client
        checksums = client.meta.config.request_checksum_calculation == "when_supported"
        if checksums and "ChecksumAlgorithm" not in options:
            # Left to boto3 this is a trailer over HTTPS, which Ceph answers with 411.
            options["ChecksumCRC32"] = _base64(zlib.crc32(data).to_bytes(4, "big"))
        return _headers(
            client.put_object(Bucket=self.bucket, Key=self.prefix + key, Body=data, **options)
        )

    def get(self, key: str, most: int, start: int | None = None) -> bytes:
        part = {} if start is None else {"Range": byte_range(most, start)}
        with self._translating("a read", key):
            reply = self.client.get_object(Key=self.prefix + key, **self._reading, **part)
            with reply["Body"] as response:
                return read_body(response, most)

    def _head(self, key: str) -> int:
        return int(self.client.head_object(Key=self.prefix + key, **self._reading)["ContentLength"])

    def copy(self, source: str, target: str) -> Receipt:
        options = self._options(self._parameters("CopyObject"))
        options |= {f"CopySource{k}": v for k, v in self._options(_CUSTOMER_KEY).items()}
        options["MetadataDirective"] = "REPLACE"
        if "Tagging" in options:
            options["TaggingDirective"] = "REPLACE"
        origin = {"Bucket": self.bucket, "Key": self.prefix + source}
        with self._translating("a copy", source):
            reply = self.client.copy_object(
                Bucket=self.bucket, Key=self.prefix + target, CopySource=origin, **options
            )
            return receipt(_headers(reply))

    def _delete(self, objects: list[tuple[str, str | None]]) -> list[tuple[str, str]]:
        named = [{"Key": k} | ({"VersionId": v} if v else {}) for k, v in objects]
        client = self._twin("before-call.s3.DeleteObjects", _add_md5)
        reply = client.delete_objects(Delete={"Objects": named, "Quiet": True}, **self._common)
        return [(fault.get("Key", ""), fault.get("Code", "")) for fault in reply.get("Errors", [])]

    def _pages(self, prefix: str, after: str = "", **options: str) -> Iterator[Any]:
        versioned = self.versioned()
        if after and self.lists_in_order:
            options["KeyMarker" if versioned else "StartAfter"] = self.prefix + after
        pages = self.client.get_paginator(
            "list_object_versions" if versioned else "list_objects_v2"
        )
        with self._translating("a listing"):
            yield from pages.paginate(Prefix=self.prefix + prefix, **self._common, **options)

    def entries(self, folder: str, after: str = "") -> Iterator[Entry]:
        for page in self._pages(folder, after):
            found = [
                e for part in ("Contents", "Versions", "DeleteMarkers") for e in page.get(part, [])
            ]
            for entry in sorted(found, key=lambda e: e["Key"]):
                key = entry["Key"].removeprefix(self.prefix)
                yield Entry(
                    key, entry.get("Size", 0), entry["LastModified"], entry.get("VersionId")
                )

    def folders(self) -> list[str]:
        pages = self._pages("claims-" if self.lists_in_order else "", Delimiter="/")
        found = {p["Prefix"] for page in pages for p in page.get("CommonPrefixes", [])}
        names = (name.removeprefix(self.prefix) for name in found)
        return sorted(name for name in names if name.startswith("claims-"))

    def now(self) -> datetime:
        with self._translating("a listing"):
            reply = self.client.list_objects_v2(Prefix=self.prefix, MaxKeys=1, **self._common)
        return receipt(_headers(reply)).now or super().now()

    def _versioning(self) -> str | None:
        status: str | None = self.client.get_bucket_versioning(Bucket=self.bucket).get("Status")
        return status

    # boto3 drops XML elements that it does not know, so rules travel as the server's own bytes.

    def _read_rules(self) -> Rules:
        replies: list[Any] = []
        client = self._twin(
            "after-call.s3.GetBucketLifecycleConfiguration",
            lambda http_response, **_: replies.append(http_response),
        )
        client.get_bucket_lifecycle_configuration(Bucket=self.bucket)
        return Rules(replies[-1].content, replies[-1].headers.get(TRANSITION_MINIMUM))

    def write_rules(self, rules: Rules) -> None:
        def send_as_is(params: dict[str, Any], **_: Any) -> None:
            params["body"] = rules.xml
            if rules.transition_minimum:
                params["headers"][TRANSITION_MINIMUM] = rules.transition_minimum
            _add_md5(params)

        client = self._twin("before-call.s3.PutBucketLifecycleConfiguration", send_as_is)
        with self._translating("a write of its rules"):
            client.put_bucket_lifecycle_configuration(
                Bucket=self.bucket, LifecycleConfiguration={"Rules": []}
            )

    def close(self) -> None:
        if self._owns_client:
            self._client.close()


def _add_md5(params: dict[str, Any], **_: Any) -> None:
    """Many look-alikes still insist on this header, which boto3 no longer sends."""
    digest = hashlib.md5(params["body"], usedforsecurity=False).digest()
    params["headers"]["Content-MD5"] = _base64(digest)


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _headers(reply: Any) -> Mapping[str, str]:
    headers: Mapping[str, str] = reply["ResponseMetadata"].get("HTTPHeaders", {})
    return headers
