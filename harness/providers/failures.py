"""What a provider's error means for the run.

Servers agree on neither status nor code, so the words decide too. When in doubt a client error is
`refused`, which loses nothing: `rejected` takes messages out of later requests.
"""

import math
import re
import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any, Final

import msgspec

from callboard.domain.credential import Credential
from callboard.domain.model import FailureKind
from callboard.domain.text import scrub

_MAX_MESSAGE_CHARS: Final = 600


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_BILLING: Final = _any_of(
    r"insufficient[_ ](quota|balance|credits|funds)",
    r"billing_(error|hard_limit|not_active)",
    r"credit balance",
    r"specified (\w+ )?API usage limits",
    r"spend(ing)?[_ ]limit",
)
_TOO_LONG: Final = _any_of(
    r"context[_ ](length|window|size|limit)",
    r"(prompt|input) (is )?too long",
    r"maximum (prompt|model|input) length",
    r"input token count.*exceeds",
    r"exceeded model token limit",
    r"reduce the length of the messages",
    r"request too large for .* tokens per min",
)
_SETTING: Final = _any_of(
    r"\btools(\.\d|\[\d)",
    r"schema|tool[_ ]choice|support tools",
    r"max_\w*tokens|temperature|top_[pk]|budget_tokens|reasoning[_.]effort",
    r"(unknown|unsupported|unrecognized) (parameter|request argument|value)",
    r"extra inputs are not permitted",
    r"model_not_found|(invalid|unknown|not a valid) model|model\b.{0,80}(not found|not exist)",
    r"api[_ ]key|\bsystem(\.\d|:| role)",
)
_MEDIA: Final = _any_of(
    r"(?<![a-z])(images?|pdfs?)(?![a-z-])",
    r"multi-?modal|file_data|invalid_file|media[_ ]type",
)
_POLICY: Final = _any_of(
    r"content[_ ](management[_ ])?(policy|filter)|invalid_prompt|bio_policy|flagged"
)
_IN_MESSAGES: Final = _any_of(r"\b(messages|input)(\.\d|\[\d)")
# An error inside a stream has no status of its own.
_STATUS_OF_CODE: Final = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "authentication_error": 401,
    "invalid_api_key": 401,
    "permission_error": 403,
    "data_residency_mismatch": 403,
    "misalignment_policy_violation": 403,
    "not_found_error": 404,
    "model_not_found": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}


class ServerError(Exception):
    """An error as the server put it, in a response or in the middle of a stream."""

    def __init__(
        self, payload: Any, status: int | None = None, retry_after_s: float | None = None
    ) -> None:
        super().__init__()
        if isinstance(payload, list) and payload:
            payload = payload[0]
        if isinstance(payload, dict) and isinstance(payload.get("error"), dict):
            payload = payload["error"]
        fields = payload if isinstance(payload, dict) else {"message": payload}
        said = fields.get("message") or fields.get("error") or fields.get("detail") or payload
        self.message = str(said or "no details")
        metadata = fields.get("metadata")
        if isinstance(metadata, dict) and metadata.get("raw"):  # OpenRouter's upstream error
            self.message += f": {metadata['raw']}"
        code = fields.get("code")
        labels = [label for label in (code, fields.get("type")) if label and isinstance(label, str)]
        known = [_STATUS_OF_CODE[label] for label in labels if label in _STATUS_OF_CODE]
        if isinstance(code, int) and 400 <= code < 600:
            known.insert(0, code)
        self.status = status or (known[0] if known else 500)
        self.code = labels[0] if labels else str(self.status)
        self.retry_after_s = retry_after_s
        self.words = " ".join([*labels, str(fields.get("param") or ""), self.message[:4000]])

    @classmethod
    def from_response(cls, status: int, headers: Mapping[str, str], body: bytes) -> "ServerError":
        text = body.decode(errors="replace")
        try:
            payload = msgspec.json.decode(text)
        except (msgspec.DecodeError, RecursionError):
            payload = text
        return cls(payload, status, _retry_after_s(headers))

    def kind(self, *, attached: bool) -> FailureKind:
        """`attached` says whether the newest messages carry an attachment."""
        status, words = self.status, self.words
        if status in (401, 402) or _BILLING.search(words):
            return "refused"
        if _TOO_LONG.search(words):
            return "tooLong"
        if status == 413:
            return "rejected" if attached else "tooLong"
        if status in (408, 409, 425, 429, 498, 499) or status > 501:
            return "transient"
        if _POLICY.search(words):
            return "rejected"
        if status == 500:  # Also how llama.cpp and Ollama turn an image down.
            return "rejected" if attached and _MEDIA.search(words) else "transient"
        if status not in (400, 404, 415, 422) or _SETTING.search(words):
            return "refused"
        if status == 404:  # OpenRouter: no endpoint of this model takes images.
            return "rejected" if attached and "image input" in words else "refused"
        if attached or _MEDIA.search(words) or _IN_MESSAGES.search(words):
            return "rejected"
        return "refused"


def _retry_after_s(headers: Mapping[str, str]) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        value = headers.get(name, "")
        try:
            seconds = float(value) / per_second
        except ValueError:
            date = parsedate_tz(value)
            if date is None or date[0] > 9999:
                continue
            seconds = mktime_tz(date) - time.time()
        if math.isfinite(seconds):
            return max(seconds, 0.0)
    return None


def printable(text: str, credential: Credential | None) -> str:
    """Make a server's words one short line, without the key, whole or masked."""
    if credential is not None:
        secret = re.escape(credential.secret)
        text = re.sub(secret if len(credential.secret) >= 8 else rf"\b{secret}\b", "[key]", text)
    words = scrub(text[:_MAX_MESSAGE_CHARS]).split()
    line = " ".join("[key]" if "****" in word else word for word in words)
    return "".join(char for char in line if char.isprintable())
