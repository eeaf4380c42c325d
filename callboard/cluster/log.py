"""A shard's log: one stream, to which only the latest owner can append."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from typing import Final, Literal

import msgspec
from msgspec import Struct
from nats.js import api
from nats.js.errors import APIError, NotFoundError

from callboard.cluster.address import OUTAGE
from callboard.cluster.layout import PATIENCE_S, WRONG_LAST_SEQUENCE, Cluster, patiently
from callboard.domain.errors import StoreError

NO_MESSAGE: Final = 10037
READS_AT_ONCE: Final = 32

Kind = Literal["fence", "piece", "batch", "snapshot", "import"]


class Deposed(StoreError):
    """Another worker has the shard."""


class Base(Struct, frozen=True, array_like=True):
    """The snapshot that stands for the log up to `through`. With 0, there is none."""

    name: str = ""
    through: int = 0
    size_bytes: int = 0
    made_at: float = 0


class Record(Struct, frozen=True, array_like=True):
    """One message. A batch is any number of `piece`s and then a `batch`, all of one `owner`.

    Every record but a fence repeats where the shard stands: its snapshot, and the mark of the
    directory that has its files.
    """

    owner: str
    kind: Kind
    seq: int = 0
    base: Base = Base()
    files: str = ""
    data: bytes = b""

    def is_void_at(self, seq: int) -> bool:
        """A record counts only where its owner meant it to be, right after all that it knew.

        Clustered servers of some releases check the expected sequence before they order writes,
        and so let through two that race. The one that lost is never acknowledged or replayed.
        """
        return self.kind != "fence" and self.seq != seq


_decode: Final = msgspec.msgpack.Decoder(Record).decode


class Log:
    """One tenure. After any failure to append it stays failed, since the outcome may be unknown."""

    def __init__(self, cluster: Cluster, shard: int) -> None:
        self.cluster = cluster
        self.shard = shard
        self.stream = cluster.log(shard)
        self.owner = secrets.token_hex(8)
        self.last = 0
        self.base = Base()
        self.files = ""
        self.failure: StoreError | None = None
        self.failed = asyncio.Event()
        self._subject = cluster.subject("log", shard)
        self._confirmed_at = -float("inf")
        self._appending = asyncio.Lock()

    @property
    def current(self) -> bool:
        """Whether the stream has lately shown that nobody else has the shard."""
        age_s = time.monotonic() - self._confirmed_at
        return self.failure is None and age_s < self.cluster.plan.lease_s

    def fail(self, error: StoreError) -> StoreError:
        self.failure = self.failure or error
        self.failed.set()
        return self.failure

    async def fence(self) -> None:
        """It expects no sequence, so a busy owner cannot outrun it. Nothing of that one follows."""
        payload = msgspec.msgpack.encode(Record(self.owner, "fence"))
        # With an id, a repeat after a lost acknowledgement is not stored, and so not our undoing.
        headers = {api.Header.MSG_ID.value: self.owner}
        asked_at = time.monotonic()
        publish = partial(self.cluster.js.publish, self._subject, payload, headers=headers)
        self.last, self._confirmed_at = (await patiently(publish)).seq, asked_at

    async def append(self, kind: Kind, data: bytes = b"", base: Base | None = None) -> int:
        size = self.cluster.piece_bytes
        async with self._appending:
            try:
                self.base = base or self.base
                for start in range(0, len(data) or 1, size):
                    part = kind if start + size >= len(data) else "piece"
                    await patiently(partial(self._put, part, data[start : start + size]))
            except StoreError as error:
                raise self.fail(error) from None
            except BaseException:
                self.fail(StoreError("A write to the shard's log was cut short."))
                raise
            return self.last

    async def confirm(self) -> None:
        """Fail if another has written. An idle owner would not find out otherwise."""
        asked_at = time.monotonic()
        seq, record = await patiently(self._next_that_counts)
        if record is not None and record.owner != self.owner:
            raise self.fail(self._deposed())
        if record is None:
            state = await self.state()  # The message may have been there, and been trimmed.
            if state.first_seq > self.last:
                raise self.fail(self._deposed())
            if state.last_seq != seq - 1:  # A write has landed since, or a new leader is behind.
                if asked_at - self._confirmed_at > PATIENCE_S and state.last_seq < self.last:
                    raise self.fail(StoreError(f"The stream {self.stream} has lost messages."))
                return
        self._confirmed_at = max(self._confirmed_at, asked_at)

    async def state(self) -> api.StreamState:
        return (await patiently(partial(self.cluster.js.stream_info, self.stream))).state

    async def standing(self, end: int) -> Record | None:
        """The last record up to `end` that counts, and is no fence."""
        for seq in range(end, 0, -1):
            record = await self.record(seq)
            if record.kind != "fence" and not record.is_void_at(seq):
                return record
        return None

    async def record(self, seq: int) -> Record:
        return _decode(await stored(self.cluster, self.stream, seq))

    async def batches(self, after: int, end: int) -> AsyncIterator[list[bytes]]:
        """The whole batches, some at a time. One whose owner was cut short in it is left out."""
        pieces: list[bytes] = []
        for start in range(after + 1, end + 1, READS_AT_ONCE):
            seqs, whole = range(start, min(start + READS_AT_ONCE, end + 1)), []
            records = await asyncio.gather(*map(self.record, seqs))
            for seq, record in zip(seqs, records, strict=True):
                if record.is_void_at(seq):
                    continue
                if record.kind == "piece":
                    pieces.append(record.data)
                    continue
                if record.kind == "batch":
                    whole.append(b"".join([*pieces, record.data]))
                pieces = []
            yield whole

    async def _put(self, kind: Kind, data: bytes) -> None:
        """Safe to repeat: one record can count at a sequence, and the stream says whose it is."""
        while self.failure is None:
            asked_at, seq = time.monotonic(), self.last + 1
            payload = msgspec.msgpack.encode(
                Record(self.owner, kind, seq, self.base, self.files, data)
            )
            expected = {api.Header.EXPECTED_LAST_SUBJECT_SEQUENCE.value: str(self.last)}
            try:
                ack = await self.cluster.js.publish(self._subject, payload, headers=expected)
            except APIError as error:
                if error.err_code != WRONG_LAST_SEQUENCE:
                    raise
            else:
                if ack.seq == seq:
                    self.last, self._confirmed_at = seq, asked_at
                    return
            found_at, record = await self._next_that_counts()
            if record is not None and record.owner == self.owner:
                self.last = found_at
                return
            if record is not None or (await self.state()).first_seq > self.last:
                raise self._deposed()
            if found_at == seq:
                raise TimeoutError(f"{self.stream} is behind")  # As a new leader is for a moment.
            self.last = found_at - 1
        raise self.failure

    async def _next_that_counts(self) -> tuple[int, Record | None]:
        seq = self.last + 1
        while (record := await self._from_leader(seq)) and record.is_void_at(seq):
            seq += 1
        return seq, record

    async def _from_leader(self, seq: int) -> Record | None:
        try:
            return _decode((await self.cluster.js.get_msg(self.stream, seq)).data or b"")
        except NotFoundError as error:
            if error.err_code != NO_MESSAGE:
                raise
            return None

    def _deposed(self) -> Deposed:
        return Deposed(f"Another worker has taken shard {self.shard}.")


async def stored(cluster: Cluster, stream: str, seq: int) -> bytes:
    """A message never changes, so any replica may give it. If that one lags, the leader does."""
    with suppress(*OUTAGE):
        return (await cluster.js.get_msg(stream, seq, direct=True)).data or b""
    message = await patiently(partial(cluster.js.get_msg, stream, seq), NO_MESSAGE)
    if message is None:
        raise StoreError(f"Message {seq} is missing from the stream {stream}.")
    return message.data or b""
