import json
import time
from email.utils import formatdate

import pytest

from callboard.harness.providers.failures import ServerError


@pytest.mark.parametrize(
    "status, error, kind",
    [
        (400, "Your credit balance is too low to access the API.", "refused"),
        (400, "You have reached your specified API usage limits.", "refused"),
        (400, "tools.0.custom.input_schema: JSON schema is invalid", "refused"),
        (400, "Invalid schema for function 'read_image'", "refused"),
        (400, "Unsupported value: 'messages[0].role' does not support 'system'", "refused"),
        (400, "gpt-image-9 is not a valid model ID", "refused"),
        (400, "something nobody has seen before", "refused"),
        (404, "model: claude-nope", "refused"),
        (403, "Country not supported", "refused"),
        (301, "", "refused"),
        (429, {"message": "Quota.", "code": "insufficient_quota"}, "refused"),
        (429, "Rate limit reached for tokens per min. Add billing details.", "transient"),
        (529, {"type": "overloaded_error", "message": "Overloaded"}, "transient"),
        (500, "could not pull image", "transient"),
        (503, "Loading model", "transient"),
        (400, "prompt is too long: 210000 tokens > 200000 maximum", "tooLong"),
        (400, "input length and `max_tokens` exceed context limit", "tooLong"),
        (500, "the request exceeds the available context size", "tooLong"),
        (429, "Request too large for gpt-4o in organization o on tokens per min", "tooLong"),
        (413, "Request exceeds the maximum size", "tooLong"),
        (400, {"message": "Provider error", "metadata": {"raw": "prompt is too long"}}, "tooLong"),
        (400, "messages.2.content.0.image.source: image exceeds 5 MB maximum", "rejected"),
        (400, {"message": "string too long", "param": "messages[3].content"}, "rejected"),
        (400, {"message": "Filtered.", "code": "content_filter"}, "rejected"),
    ],
)
def test_an_error_is_classified_by_what_would_help(status, error, kind):
    body = json.dumps({"error": error}).encode()
    assert ServerError.from_response(status, {}, body).kind(attached=False) == kind


@pytest.mark.parametrize(
    "status, message", [(413, "Too large"), (500, "image input is not supported"), (400, "No.")]
)
def test_a_new_attachment_takes_the_blame(status, message):
    assert ServerError(message, status).kind(attached=True) == "rejected"


def test_retry_after_is_seconds_milliseconds_or_a_date():
    def wait(headers):
        return ServerError.from_response(429, headers, b"\xff").retry_after_s

    assert wait({"retry-after": "2"}) == 2
    assert wait({"retry-after": "2", "retry-after-ms": "1500"}) == 1.5
    assert 500 < wait({"retry-after": formatdate(time.time() + 600, usegmt=True)}) <= 600
    assert wait({"retry-after": "-3"}) == 0
    assert [wait({"retry-after": value}) for value in ("soon", "nan", "inf", "")] == [None] * 4
