import json
import subprocess
import sys

import httpx2
import pytest

from callboard.testing.provider import HttpError, MockProvider, RateLimit

HEADERS = {"anthropic-version": "2023-06-01", "authorization": "Bearer mock-provider-key"}
USER = {"role": "user", "content": "Hi"}
USE = {"type": "tool_use", "id": "a", "name": "f", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "a"}
TEXT = {"type": "text", "text": "x"}
FUNCTION = {"name": "f", "arguments": "{}"}


@pytest.fixture(scope="module")
def client():
    with httpx2.Client(headers=HEADERS, trust_env=False) as client:
        yield client


def post(client, url, messages, path="messages", **fields):
    body = {"model": "m", "stream": True, **fields}
    body |= {"input": messages} if path == "responses" else {"messages": messages, "max_tokens": 9}
    return client.post(f"{url}/v1/{path}?beta=true", json=body)


def user(*blocks):
    return {"role": "user", "content": blocks}


def assistant(*blocks):
    return {"role": "assistant", "content": blocks}


def calling(call_id):
    return {"role": "assistant", "tool_calls": [{"id": call_id, "function": FUNCTION}]}


@pytest.mark.parametrize(
    "path, messages, complaint",
    [
        ("messages", [assistant(USE), USER], "without a result"),
        ("messages", [user(RESULT)], "answers no call"),
        ("messages", [assistant(USE), user(TEXT, RESULT)], "must come first"),
        ("messages", [assistant(USE), user(RESULT)] * 2, "unique"),
        ("messages", [assistant(USE | {"id": "a:1"})], "bad characters"),
        ("messages", [assistant(USE | {"input": "{"})], "dictionary"),
        ("messages", [assistant({"type": "thinking", "thinking": "x"}, TEXT)], "signature"),
        ("messages", [user(TEXT | {"text": " "})], "non-empty"),
        ("messages", [assistant(), USER], "non-empty"),
        ("messages", [user(*[TEXT | {"cache_control": {}}] * 5)], "maximum of 4"),
        ("messages", [{"role": "user"}], "malformed"),
        ("chat/completions", [calling("a"), USER], "without a result"),
        ("chat/completions", [calling("a" * 41)], "1 to 40"),
        ("chat/completions", [{"role": "assistant", "content": None}], "needs content"),
        ("responses", [{"type": "function_call", "call_id": "a", **FUNCTION}], "without a result"),
        ("responses", [{"type": "reasoning", "encrypted_content": "x", "summary": []}], "verified"),
    ],
)
def test_the_mock_refuses_what_the_real_api_refuses(client, path, messages, complaint):
    with MockProvider(["Hi"]) as mock:
        response = post(client, mock.url, [USER, *messages], path)
    assert response.status_code == 400
    assert complaint in response.json()["error"]["message"]
    assert complaint in mock.requests[0].error


def test_system_messages_and_a_reply_in_one_piece_are_accepted(client):
    with MockProvider(["Hello"]) as mock:
        response = post(client, mock.url, [USER, {"role": "system", "content": "x"}], stream=False)
    assert response.json()["content"] == [{"type": "text", "text": "Hello"}]


def test_a_seed_repeats_its_faults(client):
    def statuses(seed):
        faults = [HttpError(500), RateLimit()]
        with MockProvider(lambda request: "Hi", fault_rate=0.5, faults=faults, seed=seed) as mock:
            return [post(client, mock.url, [USER]).status_code for _ in range(20)]

    assert statuses(1) == statuses(1) != statuses(2)
    assert set(statuses(1)) == {200, 429, 500}


def test_an_error_in_the_script_fails_the_test(client):
    with pytest.raises(ZeroDivisionError), MockProvider(lambda request: 1 / 0) as mock:
        post(client, mock.url, [USER])


def test_the_mock_runs_in_a_process_of_its_own(client, tmp_path):
    script = tmp_path / "script.json"
    script.write_text(json.dumps(["first", [{"type": "text", "text": "second"}]]))
    command = [sys.executable, "-m", "callboard.testing.provider", "--script", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            assert "first" in post(client, url, [USER]).text
            assert "second" in post(client, url, [USER, assistant(TEXT), USER]).text
        finally:
            process.terminate()
