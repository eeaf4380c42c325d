"""Keeping the credentials that Callboard holds out of text."""

import re
from collections.abc import Mapping

MASK = "[redacted]"
# Run tokens are masked by their shape, so that the cost does not grow with the number of runs.
RUN_TOKEN_PREFIX = "cbrun_"
_SECRET_SUFFIXES = ("_API_KEY", "_TOKEN", "_SECRET", "_SECRET_KEY", "_SECRET_ACCESS_KEY")


def _is_placeholder(value: str) -> bool:
    """Keys such as "ollama" or "not-needed" are plain words, and masking them would mangle text."""
    return len(value) < 8 or (len(value) < 12 and value.replace("-", "").isalpha())


class Secrets:
    """The secrets to mask. It starts with the keys and tokens of the given environments."""

    def __init__(self, *environments: Mapping[str, str]) -> None:
        self._longest_first: tuple[str, ...] = ()
        for env in environments:
            self.know(*(env[name] for name in env if name.upper().endswith(_SECRET_SUFFIXES)))

    def know(self, *secrets: str) -> None:
        for secret in map(str.strip, secrets):
            if secret not in self._longest_first and not _is_placeholder(secret):
                known = (*self._longest_first, secret)
                self._longest_first = tuple(sorted(known, key=len, reverse=True))

    def forget(self, secret: str) -> None:
        """For a token that no longer opens anything."""
        self._longest_first = tuple(known for known in self._longest_first if known != secret)

    def along_with(self, secret: str) -> "Secrets":
        """A copy with one more, so that `unfinished` knows of a run's own token."""
        copy = Secrets()
        copy._longest_first = self._longest_first
        copy.know(secret)
        return copy

    def redact(self, text: str) -> str:
        for secret in self._longest_first:
            if secret in text:
                text = text.replace(secret, MASK)
        if RUN_TOKEN_PREFIX in text:
            text = re.sub(RUN_TOKEN_PREFIX + "[0-9a-f]{48}", MASK, text)
        return text

    def unfinished(self, text: str) -> int:
        """How many characters at the end of `text` could be the start of a secret."""
        longest = 0
        for secret in self._longest_first:
            start = text.find(secret[0], max(len(text) - len(secret) + 1, 0))
            while start >= 0 and not secret.startswith(text[start:]):
                start = text.find(secret[0], start + 1)
            if start >= 0:
                longest = max(longest, len(text) - start)
        return longest
