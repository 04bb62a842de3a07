"""S3 and its look-alikes, through boto3.

What boto3's arguments cannot say is done through its events. The client gets one handler for
that, which acts only inside our own calls, so the caller's requests stay as they were.
"""

from __future__ import annotations

import base64
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from typing import Any

from ._base import Entry, Receipt
from ._bucket import BucketStore, Listed, after_fork, byte_range, content_md5, receipt
from ._remote import Refused, read_body

_CUSTOMER_KEY = ("SSECustomerAlgorithm", "SSECustomerKey", "SSECustomerKeyMD5")
_ON_EVERY_CALL = ("RequestPayer", "ExpectedBucketOwner")
_SENT_UNASKED = 1 << 20
_OURS = {"Bucket", "Key", "Body", "IfNoneMatch", "IfMatch", "ContentLength", "ContentMD5"}


_Edit = Callable[[dict[str, Any]], object]
_editing: ContextVar[tuple[str, _Edit] | None] = ContextVar("editing", default=None)


@contextmanager
def _on(event: str, edit: _Edit) -> Iterator[None]:
    """Within the block, `edit` gets the request of a before-call, or the reply before a parse."""
    token = _editing.set((event, edit))
    try:
        yield
    finally:
        _editing.reset(token)


def _handle(event_name: str, params: Any = None, response_dict: Any = None, **_: Any) -> None:
    if (editing := _editing.get()) and editing[0] == event_name:
        editing[1](params or response_dict)


class S3Store(BucketStore):
    """The keys under `prefix` in an S3 bucket, through boto3.

    `client` is your own S3 client, which `close()` leaves open; without one, boto3's usual
    configuration applies. `put_options` are PutObject's, such as `StorageClass` or `SSEKMSKeyId`,
    and go on every object written. Raises `ValueError` for a bad name or option.
    """

    def __init__(
        self, bucket: str, prefix: str = "", client: Any = None, **put_options: Any
    ) -> None:
        super().__init__(bucket, prefix, put_options.get("StorageClass", ""))
        self._owns_client = client is None
        self._client = self._new_client() if client is None else client
        known = self._parameters("PutObject") - _OURS
        if unknown := sorted(put_options.keys() - known):
            raise ValueError(f"{unknown} are no put options; use PutObject's, like StorageClass")
        self._put_options = put_options
        self._common = {"Bucket": bucket} | self._options(_ON_EVERY_CALL)
        self._reading = self._common | self._options(_CUSTOMER_KEY)
        self._owned = {"Bucket": bucket} | self._options(["ExpectedBucketOwner"])
        for event in ("before-call.s3", "before-parse.s3"):
            self._client.meta.events.register_last(event, _handle, f"claimcheck-{event}")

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
        """The boto3 client."""
        after_fork(self._client, self._client.close)
        return self._client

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
        client = self.client
        checksums = client.meta.config.request_checksum_calculation == "when_supported"
        if checksums and "ChecksumAlgorithm" not in options:
            # Left to boto3 this is a trailer over HTTPS, which Ceph answers with 411.
            checksum = zlib.crc32(data).to_bytes(4, "big")
            options["ChecksumCRC32"] = base64.b64encode(checksum).decode()

        def send_at_once(request: dict[str, Any]) -> None:
            """Asking leave to send a small body costs a round trip and saves nothing."""
            if len(data) <= _SENT_UNASKED:
                request["headers"].pop("Expect", None)

        with _on("before-call.s3.PutObject", send_at_once):
            return _headers(
                client.put_object(Bucket=self.bucket, Key=self.prefix + key, Body=data, **options)
            )

    def get(self, key: str, most: int, start: int | None = None) -> bytes:
        part = {} if start is None else {"Range": byte_range(most, start)}
        with self._translating("a read", key), _on("before-parse.s3.GetObject", _skip_date):
            reply = self.client.get_object(Key=self.prefix + key, **self._reading, **part)
            with reply["Body"] as response:
                return read_body(response.read1, most)

    def _head(self, key: str) -> int:
        return int(self.client.head_object(Key=self.prefix + key, **self._reading)["ContentLength"])

    def copy(self, source: str, target: str) -> Receipt:
        options = self._options(self._parameters("CopyObject"))
        options |= {f"CopySource{k}": v for k, v in self._options(_CUSTOMER_KEY).items()}
        if owner := options.get("ExpectedBucketOwner"):
            options["ExpectedSourceBucketOwner"] = owner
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
        with _on("before-call.s3.DeleteObjects", _add_md5):
            reply = self.client.delete_objects(
                Delete={"Objects": named, "Quiet": True}, **self._common
            )
        return [(fault.get("Key", ""), fault.get("Code", "")) for fault in reply.get("Errors", [])]

    def _list(
        self, prefix: str, after: str, delimiter: str, versions: bool, most: int
    ) -> Iterator[Listed]:
        wishes = {"KeyMarker" if versions else "StartAfter": after, "Delimiter": delimiter}
        options = self._common | {name: value for name, value in wishes.items() if value}
        lister = self.client.get_paginator(
            "list_object_versions" if versions else "list_objects_v2"
        )
        for reply in lister.paginate(Prefix=prefix, MaxKeys=most, **options):
            yield Listed(
                [
                    Entry(e["Key"], e.get("Size", 0), e["LastModified"], e.get("VersionId"))
                    for part in ("Contents", "Versions", "DeleteMarkers")
                    for e in reply.get(part, [])
                ],
                [folder["Prefix"] for folder in reply.get("CommonPrefixes", [])],
            )

    def now(self) -> datetime:
        with self._translating("a listing"):
            reply = self.client.list_objects_v2(Prefix=self.prefix, MaxKeys=1, **self._common)
        return receipt(_headers(reply)).now or super().now()

    def _versioning(self) -> str | None:
        status: str | None = self.client.get_bucket_versioning(**self._owned).get("Status")
        return status

    # boto3 drops XML elements that it does not know, so rules travel as the server's own bytes.

    def _read_rules(self) -> tuple[bytes, Mapping[str, str]]:
        replies: list[dict[str, Any]] = []
        with _on("before-parse.s3.GetBucketLifecycleConfiguration", replies.append):
            self.client.get_bucket_lifecycle_configuration(**self._owned)
        return replies[-1]["body"], replies[-1]["headers"]

    def _write_rules(self, xml: bytes | None, headers: dict[str, str]) -> None:
        if xml is None:
            self.client.delete_bucket_lifecycle(**self._owned)
            return

        def send_as_is(request: dict[str, Any]) -> None:
            request["body"] = xml
            request["headers"].update(headers)

        with _on("before-call.s3.PutBucketLifecycleConfiguration", send_as_is):
            self.client.put_bucket_lifecycle_configuration(
                LifecycleConfiguration={"Rules": []}, **self._owned
            )

    def close(self) -> None:
        if self._owns_client:
            self._client.close()


def _skip_date(reply: dict[str, Any]) -> None:
    """boto3 would spend a tenth of the request's CPU time on parsing it."""
    reply["headers"].pop("last-modified", None)


def _add_md5(request: dict[str, Any]) -> None:
    request["headers"].update(content_md5(request["body"]))


def _headers(reply: Any) -> Mapping[str, str]:
    headers: Mapping[str, str] = reply["ResponseMetadata"].get("HTTPHeaders", {})
    return headers
