"""Stores that let a test watch and disturb what the library does."""

import threading

from claimcheck.stores import MemoryStore


class SpyStore(MemoryStore):
    """Records each call as (name, first argument), after running `before[name]` on the latter."""

    def __init__(self):
        super().__init__()
        self.calls = []
        self.before = {}
        self._inside = threading.local()

    def __getattribute__(self, name):
        found = super().__getattribute__(name)
        if name not in ("put", "create", "get", "size", "copy", "delete", "entries", "folders"):
            return found

        def spied(*arguments):
            if getattr(self._inside, "call", False):
                return found(*arguments)
            key = arguments[0] if arguments else None
            self.calls.append((name, key))
            self.before.get(name, lambda _: None)(key)
            self._inside.call = True
            try:
                return found(*arguments)
            finally:
                self._inside.call = False

        return spied

    def called(self, name):
        return [key for call, key in self.calls if call == name]


def keys_in(store):
    return [entry.key for folder in store.folders() for entry in store.entries(folder)]


def blob_key(ticket, number):
    return f"{ticket.folder}/{number:06d}"
