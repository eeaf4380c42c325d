"""The start of a push, and its refusal, in git's wire format (gitprotocol-pack(5))."""

import re

from msgspec import Struct

from callboard.isolation.gateway.wire import Refusal, Wire

MAX_COMMAND_BYTES = 2**20
_FLUSH = b"0000"
_ID = rb"[0-9a-f]{40}(?:[0-9a-f]{24})?"
_COMMAND = re.compile(rb"(%s) (%s) (refs/[^\0- \x7f]+)\n?(?:\0(.*))?" % (_ID, _ID), re.DOTALL)
_SHALLOW = re.compile(rb"shallow %s\n?" % _ID)


class Update(Struct, frozen=True):
    old: str
    new: str
    ref: bytes

    def __str__(self) -> str:
        ref = ascii(self.ref.decode(errors="replace"))[1:-1]
        if not self.new.strip("0"):
            return f"delete {ref} (at {self.old[:12]})"
        if not self.old.strip("0"):
            return f"create {ref} at {self.new[:12]}"
        return f"move {ref} from {self.old[:12]} to {self.new[:12]}"


class Push(Struct, frozen=True):
    updates: list[Update]
    capabilities: list[bytes]

    def refusal(self, reason: str) -> bytes:
        """A report that makes git print the reason beside each ref."""
        said = " ".join(reason.split())[:500].encode(errors="replace")
        lines = [b"unpack ok\n", *(b"ng %s %s\n" % (u.ref, said) for u in self.updates)]
        report = [*map(_packet, lines), _FLUSH]
        if b"side-band-64k" in self.capabilities:
            report = [*(_packet(b"\1" + part) for part in report), _FLUSH]
        return b"".join(report)


def _packet(content: bytes) -> bytes:
    return b"%04x%s" % (len(content) + 4, content)


async def read_push(wire: Wire) -> Push:
    """Read the commands and put them back. Whatever is not understood is refused."""
    buffer, at = bytearray(), 0
    push = Push([], [])

    async def take(count: int) -> bytes:
        nonlocal at
        at += count
        while len(buffer) < at <= MAX_COMMAND_BYTES and (chunk := await anext(wire, None)):
            buffer.extend(chunk)
        if at > min(len(buffer), MAX_COMMAND_BYTES):
            raise Refusal(400, f"a push's list of refs is cut, or over {MAX_COMMAND_BYTES} bytes.")
        return bytes(buffer[at - count : at])

    while (size := await take(4)) != _FLUSH:
        valid = re.fullmatch(rb"[0-9a-f]{4}", size) and int(size, 16) > 4
        line = await take(int(size, 16) - 4) if valid else b""
        if command := _COMMAND.fullmatch(line):
            push.updates.append(Update(command[1].decode(), command[2].decode(), command[3]))
            push.capabilities.extend((command[4] or b"").split())
        elif not _SHALLOW.fullmatch(line):
            raise Refusal(400, "this is not a plain, unsigned push.")
    wire.unread(bytes(buffer))
    return push
