"""The output of a shell command: decoded, redacted and bounded as it arrives."""

import codecs
from collections.abc import Callable

import anyio

from callboard.isolation.redaction import Secrets

HEAD_CHARS = 10_000
TAIL_CHARS = 18_000
_WATCHED_IN_FULL_CHARS = 2**16
_SAMPLE_CHARS = 1_000
_SAMPLE_EVERY_S = 1.0


class Output:
    """Keeps the start and the end. A watcher gets the start in full, and then only samples."""

    def __init__(self, secrets: Secrets, watcher: Callable[[str], None] | None) -> None:
        self._secrets = secrets
        self._watcher = watcher
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._held = self._head = self._tail = ""
        self._total_chars = 0
        self._next_sample_at = 0.0

    def feed(self, chunk: bytes) -> None:
        text = self._secrets.redact(self._held + self._decoder.decode(chunk))
        # A secret may be split between two reads, so what could begin one waits for the next.
        ready = len(text) - self._secrets.unfinished(text)
        self._held = text[ready:]
        self._keep(text[:ready])

    def finish(self) -> str:
        self._keep(self._held + self._decoder.decode(b"", final=True))
        left_out = self._total_chars - len(self._head) - len(self._tail)
        gap = f"\n[... {left_out:,} characters left out ...]\n" if left_out else ""
        return self._head + gap + self._tail

    def _keep(self, text: str) -> None:
        if not text:
            return
        room = HEAD_CHARS - len(self._head)
        self._head += text[:room]
        self._tail = (self._tail + text[room:][-TAIL_CHARS:])[-TAIL_CHARS:]
        self._total_chars += len(text)
        if self._watcher is None:
            return
        if self._total_chars <= _WATCHED_IN_FULL_CHARS:
            self._watcher(text)
        elif (now := anyio.current_time()) >= self._next_sample_at:
            self._next_sample_at = now + _SAMPLE_EVERY_S
            self._watcher(f"\n[...]\n{text[-_SAMPLE_CHARS:]}")
