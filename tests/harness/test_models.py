import subprocess
import sys
from types import SimpleNamespace

import anyio
import pytest
from genai_prices import Usage as ListedUsage
from genai_prices import calc_price

from callboard.domain.cost import Price
from callboard.domain.credential import Credential
from callboard.domain.errors import InvalidInput
from callboard.domain.events import Usage
from callboard.domain.history import UserMessage
from callboard.domain.model import Request
from callboard.harness.models import Models
from callboard.harness.providers import AnthropicMessages, OpenAIChat
from callboard.testing.provider import MockProvider

KEYS = {"ANTHROPIC_API_KEY": "a-secret", "OPENAI_API_KEY": "o-secret"}


async def call(model):
    return [part async for part in model.stream(Request("", [UserMessage("Hi")]))]


@pytest.mark.parametrize(
    "env, model, advice",
    [
        (KEYS, "gpt-5", "Write anthropic:NAME"),
        (KEYS, "ollama:llama3", "OPENAI_BASE_URL"),
        (KEYS, "openai: ", "Write openai:NAME"),
        (KEYS, 42, "`name` and `stream`"),
        ({"ANTHROPIC_API_KEY": " "}, "anthropic:x", "Set ANTHROPIC_API_KEY"),
        ({"OPENAI_BASE_URL": "localhost:8080"}, "openai:x", "OPENAI_BASE_URL must be a URL"),
        ({"OPENAI_BASE_URL": "http://me:secret@localhost"}, "openai:x", "Give a key"),
    ],
)
def test_a_model_that_cannot_work_gets_one_line_of_advice(env, model, advice):
    with pytest.raises(InvalidInput, match=advice) as caught:
        Models(env).resolve(model)
    assert "\n" not in str(caught.value)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    "model, base, url",
    [
        (
            "openai:llama3:8b",
            "http://localhost:11434",
            "http://localhost:11434/v1/chat/completions",
        ),
        ("openai:x", "http://localhost/ai/?v=1\n", "http://localhost/ai/chat/completions?v=1"),
        ("Anthropic:x", "http://localhost/v1/", "http://localhost/v1/messages"),
    ],
)
def test_a_base_url_works_as_people_write_it_and_needs_no_key(model, base, url):
    resolved = Models({"OPENAI_BASE_URL": base, "ANTHROPIC_BASE_URL": base}).resolve(model)
    assert (resolved.name, str(resolved.model.endpoint.url)) == (model.lower(), url)
    assert (resolved.credential_source, resolved.priced) == (None, False)
    assert resolved.cents(Usage(5, 5)) is None


@pytest.mark.parametrize("model", ["anthropic:claude-sonnet-4-5", "openai:gpt-5", "openai:o3"])
@pytest.mark.parametrize("fresh", [1000, 300_000])
def test_the_cost_agrees_with_the_price_lists_own_sum(model, fresh):
    vendor, name = model.split(":")
    listed = ListedUsage(
        input_tokens=fresh + 700, output_tokens=90, cache_read_tokens=500, cache_write_tokens=200
    )
    expected = float(calc_price(listed, name, provider_id=vendor).total_price) * 100
    resolved = Models(KEYS).resolve(model)
    assert resolved.cents(Usage(fresh, 90, 500, 200)) == pytest.approx(expected)
    assert resolved.context_window >= 200_000


def test_a_stated_cost_beats_a_given_price_which_beats_the_list():
    models = Models(KEYS)
    for model in ("openai:gpt-5", SimpleNamespace(name="mine", stream=None)):
        resolved = models.resolve(model, Price(1, 2))
        assert resolved is models.resolve(model, Price(1, 2))
        assert resolved.cents(Usage(10**6, 10**6)) == 300
        assert resolved.cents(Usage(10**6, cost_cents=7)) == 7


def test_nothing_heavy_is_imported_for_a_model_of_ones_own():
    code = (
        "import sys, types; from callboard.harness.models import *; check_model_name('openai:x');"
        "Models({}).resolve(types.SimpleNamespace(name='m', stream=None));"
        "assert not {'httpx2', 'genai_prices'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.anyio
@pytest.mark.usefixtures("patient_drain")
async def test_a_provider_made_by_hand_uses_its_own_key_and_is_closed_with_the_runtime():
    with MockProvider(lambda request: "Hi", api_key=None) as mock:
        models = Models(KEYS)
        keyed = models.resolve(OpenAIChat("x", base_url=mock.url, api_key="mine"))
        await call(keyed.model)
        await call(models.resolve(OpenAIChat("x", base_url=mock.url, headers={"X-A": "b"})).model)
        first, second = (request.headers for request in mock.requests)
        assert first["authorization"] == "Bearer mine"
        assert keyed.credential_source == "the model's api_key"
        assert (second.get("authorization"), second["x-a"]) == (None, "b")
        assert mock.connections_open == 1
        await models.aclose()
        with anyio.fail_after(10):
            while mock.connections_open:
                await anyio.sleep(0.002)


@pytest.mark.anyio
async def test_a_provider_works_without_a_runtime():
    with MockProvider(["Hi"]) as mock:
        model = AnthropicMessages("x", base_url=mock.url, api_key=mock.api_key)
        assert (await call(model))[1].text == "Hi"
        await model.aclose()


@pytest.mark.anyio
async def test_the_credential_is_looked_up_for_each_request_and_oauth_is_a_bearer_token():
    tokens = iter(["one", "two"])

    class Store:
        def source(self, provider):
            return "store"

        async def get(self, provider):
            return Credential(next(tokens), "store", oauth=True)

    with MockProvider(["a", "b"], api_key=None) as mock:
        models = Models(mock.env, Store())
        for _ in range(2):
            await call(models.resolve("anthropic:x").model)
        await models.aclose()
    assert [r.headers["authorization"] for r in mock.requests] == ["Bearer one", "Bearer two"]
    assert "x-api-key" not in mock.requests[0].headers
