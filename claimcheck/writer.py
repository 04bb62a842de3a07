"""The sending pipeline: batches in, a ticket out, once every blob is stored.

The caller's thread encodes while the pool compresses and uploads the batches before.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from . import blobs, idempotency, keys
from .batching import Batch, Batcher
from .depot import Depot
from .limits import MIB
from .sources import Prepare, Source, item_source
from .steps import Steps, result_of
from .telemetry import Operation
from .ticket import CODECS, VERSION, Blob, Ticket, check_totals, copy_header
from .upload import Upload, fits, require_fit

_COMPRESS_IN_PLACE = MIB // 4
_SAMPLE_BLOB = Blob(keys.INDEX, 1, 1, 1, "0" * 64)


def put(
    depot: Depot,
    items: Any,
    awaits: bool,
    header: Mapping[str, Any] | None,
    item_type: Any,
    idempotency_key: str | None,
    max_message_bytes: int | None = None,
) -> Steps[Ticket]:
    header = copy_header(header, depot.limits)
    prepare: Prepare | None = None
    claim = None
    if item_type is not None:
        from .codec.vetting import vetter

        prepare = vetter(item_type, depot.limits)
    if idempotency_key is not None:
        claim = idempotency.Claim(depot, idempotency_key, header, prepare)
        prepare = claim.absorb
    source = item_source(items, Batcher(depot.batch_size, depot.limits), prepare, awaits)
    return write(depot, source, header, depot.budget(max_message_bytes), claim)


def write(
    depot: Depot,
    source: Source,
    header: dict[str, Any],
    budget: int,
    claim: idempotency.Claim | None = None,
) -> Steps[Ticket]:
    with Operation("put") as operation:
        writer = _Writer(depot, source, header, budget, operation)
        try:
            ticket = yield from writer.store_all()
            if claim is not None:
                ticket = yield from claim.settle(ticket, writer.upload, budget)
        except BaseException as error:
            try:
                yield from source.spoil(error)
            except BaseException as interruption:
                yield from writer.upload.undo(interruption)
                raise
            yield from writer.upload.undo(error)
            raise
        operation.ticket = ticket
        return ticket


class _Writer:
    def __init__(
        self, depot: Depot, source: Source, header: dict[str, Any], budget: int, tally: Operation
    ) -> None:
        self.upload = Upload(depot, depot.ttl, source.kind)
        self._depot = depot
        self._source = source
        self._header = header
        self._budget = budget
        self._tally = tally
        self._id = keys.random_id()
        self._batches = 0
        self._seal = self._cipher = None
        if depot.encryption is not None:
            self._seal = depot.encryption.new_seal()
            self._cipher = depot.encryption.cipher(self._seal)

    def store_all(self) -> Steps[Ticket]:
        upload, source = self.upload, self._source
        while not source.finished and (batch := (yield from source.next_batch())) is not None:
            name = self._count(batch)
            if self._batches == 1:
                if source.finished and (ticket := (yield from self._inline(batch))):
                    return ticket
                require_fit(replace(self._stored_ticket(), index=_SAMPLE_BLOB), self._budget)
            adding = upload.add(batch, name, self._cipher)
            del batch  # or it would stay in memory beside the next
            yield from adding
        yield from upload.finish()
        if not self._batches:
            return require_fit(self._ticket(stored_bytes=0), self._budget)
        return (yield from upload.listed(self._stored_ticket(), upload.blobs, self._budget))

    def _count(self, batch: Batch) -> str:
        tally = self._tally
        tally.items += batch.size
        tally.raw_bytes += len(batch.raw)
        self._batches += 1
        limits = self._depot.limits
        check_totals(self._source.kind, tally.items, tally.raw_bytes, self._batches, limits)
        return keys.blob_name(self._batches - 1)

    def _inline(self, batch: Batch) -> Steps[Ticket | None]:
        if not self._depot.inline:
            return None
        if len(batch.raw) <= _COMPRESS_IN_PLACE:
            blob, data = blobs.pack(batch, keys.blob_name(0), self._cipher)
        else:
            blob, data = yield from result_of(
                self._depot.submit(
                    self._depot.lane(),
                    lambda: blobs.pack(batch, keys.blob_name(0), self._cipher),
                    len(batch.raw),
                )
            )
        if len(data) > self._budget:
            return None
        self.upload.check_time(keys.now())
        ticket = self._ticket(stored_bytes=len(data), blobs=(blob,), data=data)
        return ticket if fits(ticket, self._budget) else None

    def _stored_ticket(self) -> Ticket:
        counts = ",".join(str(blob.count) for blob in self.upload.blobs).encode()
        several = self._source.kind == "items" and self._batches > 1
        return self._ticket(
            cut=blobs.digest(counts)[:16] if several else "",
            stored_bytes=sum(blob.stored_bytes for blob in self.upload.blobs),
            store=self._depot.store.url,
            folder=self.upload.folder,
        )

    def _ticket(self, **place: Any) -> Ticket:
        ticket = Ticket(
            version=VERSION,
            id=self._id,
            kind=self._source.kind,
            header=self._header,
            count=self._tally.items,
            raw_bytes=self._tally.raw_bytes,
            created=self.upload.created,
            expires=self.upload.expires,
            codec=CODECS[self._source.kind],
            batch_count=self._batches,
            first_batch=0,
            span=self._batches,
            trace=self._tally.trace,
            **place,
        )
        encryption = self._depot.encryption
        return encryption.sign(ticket, self._seal) if encryption and self._seal else ticket
