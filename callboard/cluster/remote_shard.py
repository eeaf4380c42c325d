"""One shard as a client sees it: find its owner, and make calls there."""

import secrets
from collections.abc import AsyncGenerator
from typing import Final

import msgspec
from nats.errors import NoRespondersError

from callboard.cluster.address import OUTAGE
from callboard.cluster.line import Line
from callboard.cluster.wire import REPLY_TIMEOUT_S, Ask, Call, Reply, decode_reply, encode
from callboard.domain.errors import RuntimeClosed
from callboard.remote.errors import Problem, Unreachable
from callboard.remote.transport import Dropped

OWNER_TIMEOUT_S: Final = 0.5


class RemoteShard:
    def __init__(self, line: Line, number: int) -> None:
        self._line = line
        self._number = number
        self._subject: str | None = None

    async def replies(self, call: Call, body: bytes) -> AsyncGenerator[Reply, None]:
        """A `result`, or an `open` and `frame`s. Each is whole."""
        subject, name = await self._owner(), secrets.token_hex(12)
        size = (await self._line.cluster()).piece_bytes
        *earlier, last = range(0, len(body) or 1, size)
        ask, pieces, over = Ask(name, "start", body[last:], last, call), [], False
        try:
            for at in earlier:
                await self._ask(subject, Ask(name, "piece", body[at : at + size], at))
            while not over:
                reply, ask = await self._ask(subject, ask), Ask(name, "next")
                over = reply.kind in ("result", "end")
                pieces.append(reply.data)
                if reply.kind in ("result", "open", "frame"):
                    whole, pieces = b"".join(pieces), []
                    yield Reply(reply.kind, whole, reply.cursor)
        except GeneratorExit:
            raise  # Perhaps collected, where nothing may wait. The owner forgets it in time.
        except BaseException:
            await self._line.tell(subject, encode(Ask(name, "cancel")))
            raise

    async def _owner(self) -> str:
        if (subject := self._subject) is None:
            cluster = await self._line.cluster()
            try:
                asking = cluster.subject("owner", self._number)
                owner = await self._line.request(asking, b"", OWNER_TIMEOUT_S)
            except OUTAGE:
                raise Unreachable(f"No worker is serving shard {self._number}.") from None
            subject = self._subject = cluster.subject("call", owner.decode())
        return subject

    async def _ask(self, subject: str, ask: Ask) -> Reply:
        try:
            reply = decode_reply(await self._line.request(subject, encode(ask), REPLY_TIMEOUT_S))
        except (*OUTAGE, Unreachable) as error:
            self._subject = None
            unsent = isinstance(error, NoRespondersError | Unreachable)
            if ask.kind == "piece" or (ask.kind == "start" and unsent):
                raise Unreachable(f"The worker of shard {self._number} has gone.") from None
            raise Dropped(f"the worker of shard {self._number} fell silent") from None
        if reply.kind == "dropped":
            self._subject = None
            raise Dropped(f"shard {self._number} has moved")
        if reply.kind == "error":
            refusal = msgspec.msgpack.decode(reply.data, type=Problem).exception()
            if isinstance(refusal, RuntimeClosed):
                self._subject = None
            raise refusal
        return reply
