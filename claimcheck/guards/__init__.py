"""Find and contain large messages. The core imports none of this."""

from ._route import is_large, route
from ._truncate import Truncate
from ._watch import watch

__all__ = ["Truncate", "is_large", "route", "watch"]
