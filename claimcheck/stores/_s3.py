"""S3 and its look-alikes, through boto3."""

from __future__ import annotations

import base64
import copy
import hashlib
import zlib
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from functools import partial
from typing import Any

from ._base import Entry, Receipt, Rules
from ._bucket import TRANSITION_MINIMUM, BucketStore, Page, after_fork, byte_range, receipt
from ._remote import Refused, read_body

_CUSTOMER_KEY = ("SSECustomerAlgorithm", "SSECustomerKey", "SSECustomerKeyMD5")
_ON_EVERY_CALL = ("RequestPayer", "ExpectedBucketOwner")
_SENT_UNASKED = 1 << 20
_OURS = {"Bucket", "Key", "Body", "IfNoneMatch", "IfMatch", "ContentLength", "ContentMD5"}


class _OneMoreHandler:
    """Stands in for a client's event emitter, which is slow to copy."""

    def __init__(self, events: Any, name: str, handler: Callable[..., None]) -> None:
        self._name, self._handler = name, handler
        self.emit = partial(self._emit, events.emit)
        self.emit_until_response = partial(self._emit, events.emit_until_response)

    def _emit(self, emit: Callable[..., Any], name: str, /, **details: Any) -> Any:
        responses = emit(name, **details)
        if name == self._name:
            self._handler(**details)
        return responses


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
            try:
                return boto3.Session().client("s3", config=config)
            except ValueError as error:  # such as an endpoint that is no URL
                raise self._unusable("boto3", error) from error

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
        twin.meta.events = _OneMoreHandler(twin.meta.events, event, handler)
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
            | boto.PaginationError
            | ResponseParserError
            | ValueError  # from a date or number in a reply
            | urllib3.exceptions.HTTPError
            | OSError,
        ):
            return self._unreachable(error)
        if isinstance(error, boto.BotoCoreError):
            return self._unusable("boto3", error)
        return error

    def _put(self, key: str, data: bytes, only_new: bool) -> Mapping[str, str]:
        options = self._put_options | ({"IfNoneMatch": "*"} if only_new else {})
        small = len(data) <= _SENT_UNASKED
        client = self._twin("before-call.s3.PutObject", _skip_expect) if small else self.client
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
                return read_body(response.read1, most)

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

    def _pages(self, prefix: str, after: str, delimiter: str, versions: bool) -> Iterator[Page]:
        wishes = {"KeyMarker" if versions else "StartAfter": after, "Delimiter": delimiter}
        options = self._common | {name: value for name, value in wishes.items() if value}
        pages = self.client.get_paginator("list_object_versions" if versions else "list_objects_v2")
        for page in pages.paginate(Prefix=prefix, **options):
            yield Page(
                [
                    Entry(e["Key"], e.get("Size", 0), e["LastModified"], e.get("VersionId"))
                    for part in ("Contents", "Versions", "DeleteMarkers")
                    for e in page.get(part, [])
                ],
                [folder["Prefix"] for folder in page.get("CommonPrefixes", [])],
            )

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


def _skip_expect(params: dict[str, Any], **_: Any) -> None:
    """Asking leave to send a small body costs a round trip and saves nothing."""
    params["headers"].pop("Expect", None)


def _add_md5(params: dict[str, Any], **_: Any) -> None:
    """Many look-alikes still insist on this header, which boto3 no longer sends."""
    digest = hashlib.md5(params["body"], usedforsecurity=False).digest()
    params["headers"]["Content-MD5"] = _base64(digest)


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _headers(reply: Any) -> Mapping[str, str]:
    headers: Mapping[str, str] = reply["ResponseMetadata"].get("HTTPHeaders", {})
    return headers
