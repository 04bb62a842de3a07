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
from decimal import Decimal
from typing import Any

import msgspec
from msgspec.structs import replace

from ..errors import InvalidTicket, PayloadCorrupt, StoreMisconfigured, needs_extra, quoted
from .ticket import ENCRYPTION, SIGNED_HEADER, Seal, Ticket

_NONCE_BYTES = 12
_TAG_BYTES = 16


class Cipher:
    """Encrypts the blobs of one payload."""

    def __init__(self, key: bytes) -> None:
        from cryptography.hazmat.primitives.ciphers.aead import AESGCM

        self._aes = AESGCM(key)

    def encrypt(self, frame: bytes, name: str) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._aes.encrypt(nonce, frame, name.encode())

    def decrypt(self, stored: bytes, name: str) -> bytes:
        from cryptography.exceptions import InvalidTag

        try:
            if len(stored) >= _NONCE_BYTES + _TAG_BYTES:
                view = memoryview(stored)
                return self._aes.decrypt(view[:_NONCE_BYTES], view[_NONCE_BYTES:], name.encode())
        except InvalidTag:
            pass
        raise PayloadCorrupt(
            "the blob was not encrypted for this payload and position; send it again"
        )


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

    def _mac(self, key_id: str, text: str) -> bytes:
        return hmac.digest(self._keys[key_id], f"claimcheck {text}".encode(), "sha256")

    def _key_check(self, key_id: str) -> str:
        return self._mac(key_id, "check")[:4].hex()

    def new_seal(self) -> Seal:
        return Seal(self.write_with, self._key_check(self.write_with), os.urandom(16).hex())

    def cipher(self, seal: Seal) -> Cipher:
        return Cipher(self._mac(seal.key_id, f"data {seal.salt}"))

    def keyed_digest(self, seal: Seal, digest: str) -> str:
        return self._mac(seal.key_id, f"content {digest}").hex()

    def _ticket_mac(self, t: Ticket, seal: Seal) -> str:
        extent = (t.count, t.batch_count, t.first_batch, t.span, t.first_item, t.page, t.page_count)
        parts = (seal.salt, t.id, t.kind, int(t.created.timestamp()), *extent)
        text = "ticket " + " ".join(map(str, parts))
        if SIGNED_HEADER in t.requires:
            text = f"{SIGNED_HEADER} {text} {t.codec} {_canonical(t.header)}"
        return self._mac(seal.key_id, text).hex()

    def sign_new(self, ticket: Ticket, seal: Seal) -> Ticket:
        requires = (*ticket.requires, ENCRYPTION, SIGNED_HEADER)
        return self.sign(replace(ticket, requires=requires), seal)

    def sign(self, ticket: Ticket, seal: Seal) -> Ticket:
        return replace(ticket, encryption=replace(seal, mac=self._ticket_mac(ticket, seal)))

    def verify(self, ticket: Ticket, seal: Seal) -> None:
        if seal.key_id not in self._keys or seal.key_check != self._key_check(seal.key_id):
            raise _no_key(seal)
        if not hmac.compare_digest(seal.mac.encode(), self._ticket_mac(ticket, seal).encode()):
            raise InvalidTicket("the ticket was altered after its encryption; send it again")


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
    if encryption is None:
        return
    if ticket is not None and ticket.encryption is not None:
        encryption.verify(ticket, ticket.encryption)
    elif not encryption.allow_plain:
        raise InvalidTicket(
            "the message is not encrypted, but this reader has keys;"
            " pass allow_plain=True to Encryption while producers move over"
        )


def keys_for(encryption: Encryption | None, ticket: Ticket, seal: Seal) -> Encryption:
    """The keys, once they are known to fit an encrypted ticket."""
    if encryption is None:
        raise _no_key(seal)
    encryption.verify(ticket, seal)
    return encryption


def cipher_for(encryption: Encryption | None, ticket: Ticket) -> Cipher | None:
    seal = ticket.encryption
    return None if seal is None else keys_for(encryption, ticket, seal).cipher(seal)


def signed_again(encryption: Encryption | None, original: Ticket, changed: Ticket) -> Ticket:
    seal = original.encryption
    return changed if seal is None else keys_for(encryption, original, seal).sign(changed, seal)
