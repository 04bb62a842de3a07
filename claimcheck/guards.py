"""Find and contain large messages. The core imports none of this."""

from .guards_route import is_large, route
from .guards_truncate import Truncate
from .guards_watch import watch

__all__ = ["Truncate", "is_large", "route", "watch"]
