"""AES-256-GCM for blobs, the index and inline data.

Each payload has its own key, derived from a salt in the ticket, and each blob is bound to its
name. A MAC ties the ticket's id, extent and header to the salt. The header is signed by value,
since routers and databases respace and reorder it. Tickets of 0.1.0 lack that feature; the MAC
differs with it, so it can be neither stripped nor added without the key.
"""

from __future__ import annotations

import hmac
import os
import re
import struct
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

import msgspec
from msgspec.structs import replace

from ..errors import InvalidTicket, PayloadCorrupt, StoreMisconfigured, needs_extra, quoted
from .ticket import ENCRYPTION, SIGNED_HEADER, Seal, Ticket

_NONCE_BYTES = 12
_TAG_BYTES = 16


class Encryption:
    """Keys for `ClaimCheck(..., encryption=...)`. Needs the `encryption` extra.

    Args:
        keys: 32 random bytes for each key id. All of them read.
        write_with: The id of the key that writes; by default the first.
        allow_plain: Also read messages that are not encrypted, while producers move over.

    Raises:
        ValueError: A key or an id is malformed.
    """

    def __init__(
        self, keys: Mapping[str, bytes], *, write_with: str | None = None, allow_plain: bool = False
    ) -> None:
        with needs_extra("encryption", "cryptography"):
            import cryptography  # noqa: F401
        if not isinstance(keys, Mapping) or not keys:
            raise ValueError('keys must map ids to keys, like {"2027-01": os.urandom(32)}')
        for key_id, key in keys.items():
            if not isinstance(key_id, str) or not re.fullmatch(r"[A-Za-z0-9._-]{1,64}", key_id):
                raise ValueError("a key id has 1 to 64 letters, digits, dots, dashes, underscores")
            if not isinstance(key, bytes) or len(key) != 32:
                raise ValueError("a key must be 32 random bytes, such as os.urandom(32)")
        if write_with is not None and write_with not in keys:
            raise ValueError("write_with must be one of the key ids")
        self._keys = dict(keys)
        self.write_with = write_with or next(iter(keys))
        self.allow_plain = allow_plain

    def __repr__(self) -> str:
        return f"<Encryption with keys {list(self._keys)}>"


class Cipher:
    """Encrypts and signs one payload: that of `seal`, or else a new one."""

    def __init__(self, encryption: Encryption, seal: Seal | None = None) -> None:
        key_id = seal.key_id if seal else encryption.write_with
        self._key = encryption._keys.get(key_id, b"")
        check = self._mac("check")[:4].hex()
        self._seal = seal or Seal(key_id, check, os.urandom(16).hex())
        if not self._key or self._seal.key_check != check:
            raise _no_key(self._seal)

    def _mac(self, text: str) -> bytes:
        return hmac.digest(self._key, f"claimcheck {text}".encode(), "sha256")

    def _aes(self) -> Any:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        return AESGCM(self._mac(f"data {self._seal.salt}"))

    def encrypt(self, frame: bytes, name: str) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        sealed: bytes = self._aes().encrypt(nonce, frame, name.encode())
        return nonce + sealed

    def decrypt(self, stored: bytes, name: str) -> bytes:
        from cryptography.exceptions import InvalidTag

        view = memoryview(stored)
        with suppress(InvalidTag):
            if len(view) >= _NONCE_BYTES + _TAG_BYTES:
                nonce, sealed = view[:_NONCE_BYTES], view[_NONCE_BYTES:]
                return bytes(self._aes().decrypt(nonce, sealed, name.encode()))
        raise PayloadCorrupt(
            "the blob was not encrypted for this payload and position; send it again"
        )

    def keyed_digest(self, digest: str) -> str:
        return self._mac(f"content {digest}").hex()

    def mac_of(self, t: Ticket) -> str:
        extent = (t.count, t.batch_count, t.first_batch, t.span, t.first_item, t.page, t.page_count)
        parts = (self._seal.salt, t.id, t.kind, int(t.created.timestamp()), *extent)
        text = "ticket " + " ".join(map(str, parts))
        if SIGNED_HEADER in t.requires:
            text = f"{SIGNED_HEADER} {text} {t.codec} {_canonical(t.header)}"
        return self._mac(text).hex()

    def sign(self, ticket: Ticket) -> Ticket:
        if ticket.encryption is None:
            ticket = replace(ticket, requires=(*ticket.requires, ENCRYPTION, SIGNED_HEADER))
        return replace(ticket, encryption=replace(self._seal, mac=self.mac_of(ticket)))


def _canonical(value: Any) -> str:
    """One spelling for each JSON value, which other languages can produce as well."""
    if isinstance(value, dict):
        members = (f"{_canonical(key)}:{_canonical(value[key])}" for key in sorted(value))
        return "{" + ",".join(members) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_canonical, value)) + "]"
    if not isinstance(value, float):
        return msgspec.json.encode(value).decode()
    if value.is_integer():  # a router may write 1.0 as 1
        return str(int(Decimal(repr(value))))
    return "#" + struct.pack(">d", value).hex()


def _no_key(seal: Seal) -> StoreMisconfigured:
    return StoreMisconfigured(
        f"the payload is encrypted with the key {quoted(seal.key_id, 64)}, which this reader"
        " lacks or has with other bytes; add it to `encryption`"
    )


def admit(encryption: Encryption | None, ticket: Ticket | None) -> None:
    """Refuse what a reader with keys must not trust. None stands for a message with no ticket."""
    if encryption and not ((ticket and cipher_for(encryption, ticket)) or encryption.allow_plain):
        raise InvalidTicket(
            "the message is not encrypted, but this reader has keys;"
            " pass allow_plain=True to Encryption while producers move over"
        )


def cipher_for(encryption: Encryption | None, ticket: Ticket) -> Cipher | None:
    """None for a plain ticket. Raises unless the keys fit it, and it is as it was signed."""
    if (seal := ticket.encryption) is None:
        return None
    if encryption is None:
        raise _no_key(seal)
    cipher = Cipher(encryption, seal)
    if not hmac.compare_digest(seal.mac.encode(), cipher.mac_of(ticket).encode()):
        raise InvalidTicket("the ticket was altered after its encryption; send it again")
    return cipher


def signed_again(encryption: Encryption | None, original: Ticket, changed: Ticket) -> Ticket:
    cipher = cipher_for(encryption, original)
    return cipher.sign(changed) if cipher else changed
