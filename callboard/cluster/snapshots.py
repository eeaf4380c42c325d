"""A shard's rows as an object, and trimming what that makes needless.

The rows are read while commits go on. That is sound because a batch only puts and deletes: to
replay the log from where the reading began mends whatever the reading caught midway.
"""

import asyncio
import io
import secrets
import time
from base64 import urlsafe_b64encode
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from functools import partial
from hashlib import sha256
from typing import Any, Final

import anyio
import msgspec
from nats.js import JetStreamContext, api
from nats.js.errors import APIError

from callboard.cluster.address import OUTAGE
from callboard.cluster.layout import Cluster, patiently
from callboard.cluster.log import Base, Kind, Log
from callboard.domain.errors import StoreError
from callboard.store.disk import Row

DELETED_ALREADY: Final = (10043, 10057)
DELETES_AT_ONCE: Final = 16

_decode_page = msgspec.msgpack.Decoder(list[tuple[bytes, bytes]]).decode


class Snapshot:
    """Until `adopt` has named it in the log, it counts for nothing."""

    def __init__(self, log: Log, through: int) -> None:
        self._log = log
        self._through = through
        self._name = f"{through}-{secrets.token_hex(4)}"
        self._bucket = log.cluster.bucket(log.shard)
        self._older = self._size_bytes = 0

    async def upload(self, pages: Iterator[list[Row]]) -> None:
        """`pages` is read on other threads."""
        cluster, js = self._log.cluster, _NeverPurging(self._log.cluster.nats, timeout=10)
        info = await patiently(partial(js.stream_info, f"OBJ_{self._bucket}"))
        self._older = info.state.last_seq
        meta = api.ObjectMeta(options=api.ObjectMetaOptions(max_chunk_size=cluster.piece_bytes))
        try:
            objects = await js.object_store(self._bucket)
            made = await objects.put(self._name, _Pages(pages), meta)
        except OUTAGE as error:
            raise StoreError(f"Cannot store a snapshot in {self._bucket}: {error}") from error
        self._size_bytes = made.size or 0

    async def adopt(self, kind: Kind = "snapshot") -> None:
        """The append proves that no later owner's snapshot is among what is then deleted."""
        log = self._log
        base = Base(self._name, self._through, self._size_bytes, time.time())
        with anyio.CancelScope(shield=True):  # To cut an append short would fail the shard.
            await log.append(kind, base=base)
        # By sequence, so that the chunks of uploads that were killed go too. The log is trimmed
        # last: while it is not, the next owner knows that this is still to do.
        await _trim(log.cluster, f"OBJ_{self._bucket}", self._older)
        await _trim(log.cluster, log.stream, self._through)


async def _trim(cluster: Cluster, stream: str, through: int) -> None:
    """Message by message, and never by a purge.

    A clustered server of release 2.9.17 or earlier that restarts replays a partial purge as a
    whole one, and so loses all that the stream held at that moment.
    """

    async def delete(seq: int) -> None:
        try:
            await cluster.js.delete_msg(stream, seq)
        except APIError as error:
            if error.err_code not in DELETED_ALREADY:
                raise

    first = (await patiently(partial(cluster.js.stream_info, stream))).state.first_seq
    for start in range(max(first, 1), through + 1, DELETES_AT_ONCE):
        seqs = range(start, min(start + DELETES_AT_ONCE, through + 1))
        await asyncio.gather(*(patiently(partial(delete, seq)) for seq in seqs))


class _NeverPurging(JetStreamContext):
    """The object store would purge the chunks of an upload that fails. `_trim` takes them later."""

    async def purge_stream(self, *_args: Any, **_options: Any) -> bool:
        return False


async def download(log: Log, base: Base) -> AsyncIterator[list[Row]]:
    """Chunk by chunk, since the object store's own `get` waits for ever for one that is gone."""
    js, bucket = log.cluster.js, log.cluster.bucket(log.shard)
    objects = await patiently(partial(js.object_store, bucket))
    info = await patiently(partial(objects.get_info, base.name))
    get = partial(js.get_msg, f"OBJ_{bucket}", subject=f"$O.{bucket}.C.{info.nuid}", next=True)
    seq, digest, unread = 0, sha256(), bytearray()
    for _ in range(info.chunks or 0):
        chunk = None
        with suppress(*OUTAGE):
            chunk = await get(seq + 1, direct=True)
        chunk = chunk or await patiently(partial(get, seq + 1))
        assert chunk.seq is not None
        assert chunk.data is not None
        seq = int(chunk.seq)
        digest.update(chunk.data)
        unread += chunk.data
        while len(unread) >= (end := 8 + int.from_bytes(unread[:8])):
            yield _decode_page(unread[8:end])
            del unread[:end]
    if unread or info.digest != f"SHA-256={urlsafe_b64encode(digest.digest()).decode()}":
        raise StoreError(f"The snapshot {base.name} in {bucket} is damaged.")


class _Pages(io.BufferedIOBase):
    """Each page as its length and its msgpack."""

    def __init__(self, pages: Iterator[list[Row]]) -> None:
        self._pages = pages
        self._unsent = bytearray()

    def readinto(self, buffer: Any) -> int:
        while len(self._unsent) < len(buffer) and (page := next(self._pages, None)) is not None:
            encoded = msgspec.msgpack.encode(page)
            self._unsent += len(encoded).to_bytes(8) + encoded
        count = min(len(buffer), len(self._unsent))
        buffer[:count] = self._unsent[:count]
        del self._unsent[:count]
        return count
