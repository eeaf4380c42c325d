"""Keeping the credentials that Callboard holds out of text."""

from collections import Counter
from collections.abc import Mapping

MASK = "[redacted]"
_SECRET_SUFFIXES = ("_API_KEY", "_TOKEN", "_SECRET", "_SECRET_KEY", "_SECRET_ACCESS_KEY")


def _is_placeholder(value: str) -> bool:
    """Keys such as "ollama" or "not-needed" are plain words, and masking them would mangle text."""
    return len(value) < 8 or (len(value) < 12 and value.replace("-", "").isalpha())


class Secrets:
    """The secrets to mask. It starts with the keys and tokens of the given environments."""

    def __init__(self, *environments: Mapping[str, str]) -> None:
        self._holders: Counter[str] = Counter()
        self._longest_first: tuple[str, ...] = ()
        for env in environments:
            for name in env:
                if name.upper().endswith(_SECRET_SUFFIXES):
                    self.add(env[name])

    def add(self, secret: str) -> None:
        if not _is_placeholder(secret := secret.strip()):
            self._holders[secret] += 1
            if self._holders[secret] == 1:
                self._sort()

    def discard(self, secret: str) -> None:
        """Undo one `add`, for a token that no longer opens anything."""
        self._holders -= Counter([secret])
        self._sort()

    def _sort(self) -> None:
        self._longest_first = tuple(sorted(self._holders, key=len, reverse=True))

    def redact(self, text: str) -> str:
        for secret in self._longest_first:
            if secret in text:
                text = text.replace(secret, MASK)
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
