"""S3 and compatible stores, through boto3."""

from __future__ import annotations

import os
import socket
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from typing import Any

from ..errors import StoreMisconfigured, StoreUnavailable
from . import _boto_events as events
from ._base import Entry
from ._bucket import BucketStore, ListingPage, Target, after_fork, byte_range, receipt
from ._remote import Refused, read_body

_CUSTOMER_KEY = ("SSECustomerAlgorithm", "SSECustomerKey", "SSECustomerKeyMD5")
_ON_EVERY_CALL = ("RequestPayer", "ExpectedBucketOwner")
_BAD_CREDENTIALS = (401, 403, "ExpiredToken", "InvalidToken", "TokenRefreshRequired")
_OURS = {"Bucket", "Key", "Body", "IfNoneMatch", "IfMatch", "ContentLength", "ContentMD5"}


class S3Store(BucketStore):
    """The keys under `prefix` in an S3 bucket, through boto3.

    `client` is your own S3 client, which `close()` leaves open; without one, boto3's usual
    configuration applies, and is read again whenever the store rejects the credentials.
    `put_options` are PutObject's, such as `StorageClass` or `SSEKMSKeyId`,
    and go on every object written. Raises `ValueError` for a bad name or option. While gevent or
    eventlet is loaded but has not patched, a bad option shows only at the first request.
    """

    def __init__(
        self, bucket: str, prefix: str = "", client: Any = None, **put_options: Any
    ) -> None:
        super().__init__(bucket, prefix, put_options.get("StorageClass", ""))
        self._owns_client = client is None
        self._credentials: Any = None
        self._client_locks: dict[int, threading.Lock] = {}
        """By process, because a lock that is held during a fork stays held in the child."""
        self._client: Any = None
        self._put_options = put_options
        self._common = {"Bucket": bucket} | self._options(_ON_EVERY_CALL)
        self._reading = self._common | self._options(_CUSTOMER_KEY)
        self._owned = {"Bucket": bucket} | self._options(["ExpectedBucketOwner"])
        if client is not None or not _may_be_patched_later():
            self._adopt(client)

    def _adopt(self, client: Any) -> None:
        """Begin to use this client, or a new one if it is None."""
        if client is None:
            with self._setting_up():
                session = _new_session()
                client, self._credentials = _new_client(session), session.get_credentials()
        known = _parameters(client, "PutObject") - _OURS
        if unknown := sorted(self._put_options.keys() - known):
            raise ValueError(f"{unknown} are no put options; use PutObject's, like StorageClass")
        events.register(client)
        self._client = client

    def _current_client(self) -> Any:
        if self._client is None:
            with self._client_lock():
                if self._client is None:
                    self._adopt(None)
        return self._client

    def _client_lock(self) -> threading.Lock:
        """A client is costly, so of many requests that want a new one, only the first makes it."""
        return self._client_locks.setdefault(os.getpid(), threading.Lock())

    @contextmanager
    def _setting_up(self) -> Iterator[None]:
        with super()._translating("the set-up of a client"):
            try:
                yield
            except ValueError as error:  # such as an endpoint that is no URL
                raise self._unusable("boto3", error) from error

    @contextmanager
    def _translating(
        self, action: str, key: str = "", expect: Sequence[object] = ()
    ) -> Iterator[None]:
        client = self._current_client()
        try:
            with super()._translating(action, key, expect):
                yield
        except StoreMisconfigured as error:
            if self._owns_client and self._client is client and self._blames_credentials(error):
                with self._client_lock(), suppress(StoreMisconfigured), self._setting_up():
                    if self._client is client:
                        self._reload_credentials()
            if self._client is client:
                raise
            # The library repeats a request that ends in this error, now with the new client.
            raise StoreUnavailable(f"{error}. New credentials are loaded; try again") from error

    def _blames_credentials(self, error: StoreMisconfigured) -> bool:
        if self._credentials is None:
            return True
        reply = isinstance(error.__cause__, Exception) and self._reply_in(error.__cause__)
        return bool(reply and reply.is_one_of(_BAD_CREDENTIALS))

    def _reload_credentials(self) -> None:
        """Switch to a new client if the credentials have changed.

        botocore renews a role's credentials by itself, but reads those in a file or in the
        environment only once. The old client stays open for the requests that are using it.
        """
        from botocore.credentials import RefreshableCredentials

        if isinstance(self._credentials, RefreshableCredentials):
            return
        session = _new_session()
        old, new = self._credentials, session.get_credentials()
        if new is None or (old and old.get_frozen_credentials() == new.get_frozen_credentials()):
            return
        client = _new_client(session)
        if client.meta.endpoint_url == self._client.meta.endpoint_url:
            events.register(client)
            self._client, self._credentials = client, new

    def _options(self, names: Any) -> dict[str, Any]:
        return {name: value for name, value in self._put_options.items() if name in names}

    @property
    def client(self) -> Any:
        """The S3 client in use."""
        client = self._current_client()
        after_fork(client, client.close)
        return client

    def _explain(self, error: Exception) -> Exception:
        import urllib3
        from botocore import exceptions as boto
        from botocore.parsers import ResponseParserError

        if isinstance(error, boto.ClientError):
            metadata, found = (error.response.get(k, {}) for k in ("ResponseMetadata", "Error"))
            status, code = metadata.get("HTTPStatusCode", 0), str(found.get("Code"))
            # For a reply that is no S3 error, botocore makes up a code and a message.
            message = "" if code == str(status) else str(found.get("Message") or "")
            bare = metadata.get("HTTPHeaders", {}).get("content-length") == "0"
            return Refused(status, code, message, bare)
        if isinstance(error, boto.HTTPClientError) and isinstance(
            error.kwargs.get("error"), RecursionError
        ):
            return StoreMisconfigured(
                "boto3 cannot use TLS, as happens when gevent or eventlet patches after boto3 was"
                " imported; patch first, such as at the top of gunicorn.conf.py"
            )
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

        def edit(request: dict[str, Any]) -> None:
            events.drop_expect(request, data)
            if "ChecksumAlgorithm" not in options:
                events.protect_upload(request, data)

        with events.editing("PutObject", edit):
            reply = self.client.put_object(
                Bucket=self.bucket, Key=self.prefix + key, Body=data, **options
            )
        return _headers(reply)

    def get(self, key: str, most: int, start: int | None = None) -> bytes:
        part = {} if start is None else {"Range": byte_range(most, start)}
        with (
            self._translating("a read", key),
            events.editing("GetObject", events.drop_checksum, events.drop_date),
        ):
            reply = self.client.get_object(Key=self.prefix + key, **self._reading, **part)
            with reply["Body"] as response:
                return read_body(response.read1, most)

    def _head(self, key: str) -> int:
        return int(self.client.head_object(Key=self.prefix + key, **self._reading)["ContentLength"])

    def _copy(self, source: str, target: str) -> Mapping[str, str]:
        options = self._options(_parameters(self.client, "CopyObject"))
        options |= {f"CopySource{k}": v for k, v in self._options(_CUSTOMER_KEY).items()}
        if owner := options.get("ExpectedBucketOwner"):
            options["ExpectedSourceBucketOwner"] = owner
        options["MetadataDirective"] = "REPLACE"
        if "Tagging" in options:
            options["TaggingDirective"] = "REPLACE"
        origin = {"Bucket": self.bucket, "Key": self.prefix + source}
        reply = self.client.copy_object(
            Bucket=self.bucket, Key=self.prefix + target, CopySource=origin, **options
        )
        return _headers(reply)

    def _delete_one(self, target: Target) -> None:
        self.client.delete_object(**_named(target), **self._common)

    def _delete_in_bulk(self, targets: list[Target]) -> list[tuple[str, str]]:
        with events.editing("DeleteObjects", events.protect_xml):
            reply = self.client.delete_objects(
                Delete={"Objects": list(map(_named, targets)), "Quiet": True}, **self._common
            )
        return [(fault.get("Key", ""), fault.get("Code", "")) for fault in reply.get("Errors", [])]

    def _list(
        self, prefix: str, after: str, delimiter: str, versions: bool, most: int
    ) -> Iterator[ListingPage]:
        wishes = {"KeyMarker" if versions else "StartAfter": after, "Delimiter": delimiter}
        options = self._common | {name: value for name, value in wishes.items() if value}
        lister = self.client.get_paginator(
            "list_object_versions" if versions else "list_objects_v2"
        )
        for reply in lister.paginate(Prefix=prefix, MaxKeys=most, **options):
            yield ListingPage(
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
        with events.editing("GetBucketLifecycleConfiguration", None, replies.append):
            self.client.get_bucket_lifecycle_configuration(**self._owned)
        return events.body_and_headers(replies[-1])

    def _write_rules(self, xml: bytes | None, headers: dict[str, str]) -> None:
        if xml is None:
            self.client.delete_bucket_lifecycle(**self._owned)
            return

        def send_as_is(request: dict[str, Any]) -> None:
            events.replace_body(request, xml, headers)
            events.protect_xml(request)

        with events.editing("PutBucketLifecycleConfiguration", send_as_is):
            self.client.put_bucket_lifecycle_configuration(
                LifecycleConfiguration={"Rules": []}, **self._owned
            )

    def close(self) -> None:
        if self._owns_client and self._client is not None:
            self._client.close()


def _may_be_patched_later() -> bool:
    """Whether gevent or eventlet is loaded but has not patched, as under `gunicorn --preload`.

    Importing urllib3 before the patch would break TLS for the whole process. The client, and
    so that import, then waits for the first request.
    """
    is_loaded = "gevent" in sys.modules or "eventlet" in sys.modules
    return is_loaded and socket.socket.__module__ == "socket" and "urllib3" not in sys.modules


def _parameters(client: Any, operation: str) -> set[str]:
    return set(client.meta.service_model.operation_model(operation).input_shape.members)


def _new_session() -> Any:
    """A session of botocore, which gives the same client as boto3's, less the transfer helpers.

    Those import a thread pool, which Python refuses once the main thread has ended.
    """
    import botocore.session

    return botocore.session.Session()


def _new_client(session: Any) -> Any:
    from botocore.config import Config

    config = Config(connect_timeout=5, read_timeout=20, max_pool_connections=64)
    return session.create_client("s3", config=config)


def _named(target: Target) -> dict[str, str]:
    key, version = target
    return {"Key": key, "VersionId": version} if version else {"Key": key}


def _headers(reply: Any) -> Mapping[str, str]:
    headers: Mapping[str, str] = reply["ResponseMetadata"].get("HTTPHeaders", {})
    return headers
