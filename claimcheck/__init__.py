"""Send lists too big for a message queue, and read them back lazily."""

from .client import ClaimCheck
from .contents import Place
from .encryption import Encryption
from .errors import (
    ClaimCheckError,
    InvalidItem,
    InvalidTicket,
    KeyConflict,
    PayloadCorrupt,
    PayloadExpired,
    PayloadMissing,
    StoreMisconfigured,
    StoreUnavailable,
    TooLarge,
    UnsupportedTicket,
)
from .ledger import Ledger, Processed, Progress
from .limits import Limits
from .payload import Payload
from .sending import Sent
from .sweep import Swept
from .ticket import Ticket

__all__ = [
    "ClaimCheck",
    "ClaimCheckError",
    "Encryption",
    "InvalidItem",
    "InvalidTicket",
    "KeyConflict",
    "Ledger",
    "Limits",
    "Payload",
    "PayloadCorrupt",
    "PayloadExpired",
    "PayloadMissing",
    "Place",
    "Processed",
    "Progress",
    "Sent",
    "StoreMisconfigured",
    "StoreUnavailable",
    "Swept",
    "Ticket",
    "TooLarge",
    "UnsupportedTicket",
]
