"""Server-sent events, from bytes split anywhere."""

import codecs


class EventSplitter:
    """Gives the data of each event. All three formats repeat the event's name inside it.

    It also takes what some servers send instead: no blank line between events, an `error:` field,
    or one plain JSON body.
    """

    def __init__(self) -> None:
        self._partial: list[bytes] = []
        self._data: list[bytes] = []
        self._plain: list[bytes] = []
        self._after_cr = False
        self._streamed = False

    def feed(self, chunk: bytes) -> list[bytes]:
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
            self._after_cr = False
        lines = chunk.splitlines()
        if not lines:
            return []
        last = chunk[-1]
        self._after_cr = last == 13
        rest = None if last == 10 or last == 13 else lines.pop()
        if self._partial and lines:
            lines[0] = b"".join([*self._partial, lines[0]])
            self._partial.clear()
        if rest is not None:
            self._partial.append(rest)

        events: list[bytes] = []
        data = self._data
        for line in lines:
            if not self._streamed:
                line = line.removeprefix(codecs.BOM_UTF8)
            if line.startswith(b"data:"):
                self._streamed = True
                value = line[5:].strip()
                if data and data[-1].endswith(b"}") and value.startswith((b"{", b"[DONE]")):
                    events.append(b"\n".join(data))
                    data.clear()
                if value:
                    data.append(value)
            elif not line:
                if data:
                    events.append(b"\n".join(data))
                    data.clear()
            elif line.startswith(b"error: {"):
                events.append(b'{"type":"error","error":%b}' % line[6:])
            elif line.startswith(b'{"error"') and self._streamed:
                events.append(line)
            elif not self._streamed and not line.startswith((b":", b"event:", b"id:", b"retry:")):
                self._plain.append(line)
        return events

    def close(self) -> list[bytes]:
        """Give what is left when the body has ended in good order."""
        events = self.feed(b"\n\n\n")
        if self._plain and not self._streamed:
            events.append(b"\n".join(self._plain))
        return events
