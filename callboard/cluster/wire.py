"""Calls and streams between a client and a shard's owner, as NATS requests.

The client pulls: each request gets one reply within `POLL_S`, if only `wait`. So a silent owner is
noticed, a slow reader holds nothing back, and no message is above NATS's size.
"""

from typing import Final, Literal

import msgspec
from msgspec import Struct

from callboard.remote.tokens import Grant

POLL_S: Final = 1.5
REPLY_TIMEOUT_S: Final = 4.5


class Call(Struct, frozen=True, array_like=True):
    operation: str
    grant: Grant
    key: str | None = None
    cursor: str | None = None


class Ask(Struct, frozen=True, array_like=True):
    """The arguments go in any number of `piece`s and a `start`. `at` is where `data` belongs."""

    id: str
    kind: Literal["piece", "start", "next", "cancel"]
    data: bytes = b""
    at: int = 0
    call: Call | None = None


class Reply(Struct, frozen=True, array_like=True):
    """`piece`s lead up to a `result` or a `frame`. After `dropped`, the outcome is unknown."""

    kind: Literal["wait", "piece", "result", "open", "frame", "end", "error", "dropped"]
    data: bytes = b""
    cursor: str = ""


encode: Final = msgspec.msgpack.Encoder().encode
decode_ask: Final = msgspec.msgpack.Decoder(Ask).decode
decode_reply: Final = msgspec.msgpack.Decoder(Reply).decode
