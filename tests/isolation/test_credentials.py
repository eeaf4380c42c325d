import subprocess
import sys
from urllib.parse import parse_qsl

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from callboard.domain.errors import InvalidInput, StoreError
from callboard.domain.model import ModelError
from callboard.isolation.credential_store import ApiKey, CredentialStore, OAuthToken
from callboard.isolation.doctor import examine
from callboard.isolation.output import Output
from callboard.isolation.redaction import Secrets
from tests.isolation.stand_ins import as_json, serving

pytestmark = pytest.mark.anyio


async def test_the_first_of_four_sources_wins_and_each_is_masked(host):
    store, caller = CredentialStore(host.data), {}
    async with host.site() as site:
        assert site.credentials.source("openai") is await site.credentials.get("openai") is None
    for plant, secret, source in (
        (lambda key: host.env.update(OPENAI_API_KEY=key + "\n"), "sk-process-1", "process env"),
        (lambda key: store.put("openai", ApiKey(key)), "sk-stored-22", "credential store"),
        (lambda key: caller.update(OPENAI_API_KEY=key), "sk-caller-333", "caller's env"),
    ):
        plant(secret)
        async with host.site(caller) as site:
            assert site.redact(f"<{secret}>") == "<[redacted]>"
            found = await site.credentials.get("openai")
            assert found.secret == secret and source in found.source
            assert site.credentials.source("openai") == found.source
            assert site.credentials.source("anthropic") is None
    assert (await site.credentials.overridden("sk-own-4444").get("openai")).secret == "sk-own-4444"
    assert site.redact("sk-own-4444 sk-process-1") == "[redacted] [redacted]"


async def test_the_store_is_private_and_a_live_runtime_sees_changes(host):
    store = CredentialStore(host.data)
    async with host.site() as site:
        store.put("openai", ApiKey("sk-stored-22"))
        assert store.path.stat().st_mode & 0o777 == 0o600
        assert (await site.credentials.get("openai")).secret == "sk-stored-22"
        assert "sk-" not in repr(store.load())
        with pytest.raises(InvalidInput):
            store.put("openai", ApiKey("two\nlines"))
        store.put("openai", None)
        assert await site.credentials.get("openai") is None
    store.path.write_text("sk-stored-22")
    async with host.site() as site:
        with pytest.raises(StoreError, match="not a credential store") as caught:
            await site.credentials.get("openai")
    assert "sk-" not in str(caught.value)


def store_token(host, server, expires_at):
    token = OAuthToken(
        access_token="access-token-0",
        refresh_token="refresh-token-0",
        expires_at=expires_at,
        token_url=server.url,
        client_id="client",
    )
    CredentialStore(host.data).put("anthropic", token)


async def get_at_once(site):
    found = []

    async def get():
        try:
            found.append((await site.credentials.get("anthropic")).secret)
        except ModelError as error:
            found.append(error.kind)

    async with anyio.create_task_group() as tasks:
        for _ in range(20):
            tasks.start_soon(get)
    return set(found)


async def test_a_token_near_expiry_is_refreshed_once_for_all(host):
    grant = {"access_token": "access-token-1", "refresh_token": "refresh-token-1", "expires_in": 99}
    with serving(lambda _: as_json(200, grant)) as server:
        store_token(host, server, expires_at=1000)
        async with host.site() as site:
            host.now = lambda: 0
            assert await get_at_once(site) == {"access-token-0"}
            host.now = lambda: 900
            assert await get_at_once(site) == {"access-token-1"}
            assert site.redact("access-token-1 refresh-token-1") == "[redacted] [redacted]"
    assert [dict(parse_qsl(request.body.decode())) for request in server.seen] == [
        {"grant_type": "refresh_token", "refresh_token": "refresh-token-0", "client_id": "client"}
    ]
    stored = CredentialStore(host.data).load()["anthropic"]
    assert (stored.refresh_token, stored.expires_at) == ("refresh-token-1", 999)


@pytest.mark.parametrize(("status", "kind"), [(400, "refused"), (503, "transient")])
async def test_a_failed_refresh_matters_only_once_the_token_has_expired(host, status, kind):
    with serving(lambda _: as_json(status, {"error": "invalid_grant"})) as server:
        store_token(host, server, expires_at=1000)
        async with host.site() as site:
            host.now = lambda: 900
            assert await get_at_once(site) == {"access-token-0"}
            host.now = lambda: 1001
            assert await get_at_once(site) == {kind}
    assert len(server.seen) == 2


def test_placeholder_keys_leave_text_alone():
    secrets = Secrets({"OPENAI_API_KEY": "ollama", "OTHER_API_KEY": "not-needed"})
    assert secrets.redact("ollama is not-needed") == "ollama is not-needed"


@given(st.lists(st.sampled_from(["sk-12sk-34", "sk-12", "s", "é", " "])), st.integers(1, 12))
def test_output_is_masked_the_same_however_it_is_cut(pieces, size):
    secrets, text = Secrets({"A_TOKEN": "sk-12sk-34"}), "".join(pieces)
    output, data = Output(secrets, None), text.encode()
    for start in range(0, len(data), size):
        output.feed(data[start : start + size])
    assert output.finish() == secrets.redact(text)


def test_the_doctor_names_the_winning_source_and_changes_nothing(host):
    host.env |= {"OPENAI_API_KEY": "sk-process-1", "GH_TOKEN": "ghp_0123456789"}
    found = {finding.topic: finding for finding in examine(host.data, env=host.env)}
    assert found["openai credential"].detail == "OPENAI_API_KEY in the process environment"
    assert found["anthropic credential"].detail == "none"
    assert found["git"].ok and "GH_TOKEN" in found["forge token"].detail
    assert "sk-" not in repr(found) and not host.data.exists()


def test_importing_the_site_leaves_the_heavy_parts_for_later():
    code = "import sys, callboard.isolation.site; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "callboard.isolation.site" in loaded
    assert not {"h11", "httpx2", "psutil", "jwt"} & set(loaded.split())
