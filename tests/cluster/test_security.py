"""Credentials, TLS and URLs."""

import json
import secrets
from base64 import urlsafe_b64encode

import nkeys
import pytest
import trustme

import callboard
from callboard import InvalidInput
from callboard.cluster.address import Address
from callboard.cluster.worker import Worker
from callboard.remote.errors import Unauthorized, Unreachable
from tests.callboard.server.support import OPTIONS
from tests.cluster.support import nats
from tests.support import ask

pytestmark = pytest.mark.anyio

CLIENT_RIGHTS = """{
    publish: ["callboard.owner.*", "callboard.call.*", "$JS.API.STREAM.INFO.callboard-leases"]
    subscribe: "_INBOX.>"
}"""


async def works(tmp_path, url, client_url=None):
    async with (
        Worker.open(url, tmp_path / "data", shards=1, lease_s=1, **OPTIONS),
        callboard.connect(client_url or url) as runtime,
    ):
        return (await ask(await runtime.conversation("a", agent="coder"))).delivered


async def refused(url, kind):
    with pytest.raises(kind) as caught:
        async with callboard.connect(url):
            pass
    return str(caught.value)


async def test_a_password_lets_in_and_a_client_needs_few_rights(tmp_path):
    users = (
        f'{{user: w, password: "p@ss/1"}}, {{user: c, password: c, permissions: {CLIENT_RIGHTS}}}'
    )
    with nats(tmp_path, config=f"authorization {{ users: [{users}] }}") as server:
        at = server.hosts
        assert await works(tmp_path, f"nats://w:p%40ss%2F1@{at}", f"nats://c:c@{at}")
        assert "hunter2" not in await refused(f"nats://w:hunter2@{at}", Unauthorized)
        await refused(server.url, Unauthorized)


async def test_an_nkey_lets_in(tmp_path):
    seed = nkeys.encode_seed(secrets.token_bytes(32), nkeys.PREFIX_BYTE_USER)
    (tmp_path / "seed").write_bytes(seed + b"\r\n")
    public = nkeys.from_seed(bytearray(seed)).public_key.decode()
    with nats(tmp_path, config=f"authorization {{ users: [{{nkey: {public}}}] }}") as server:
        assert await works(tmp_path, f"{server.url}?nkey={tmp_path}/seed")


def key_of(prefix):
    return nkeys.from_seed(bytearray(nkeys.encode_seed(secrets.token_bytes(32), prefix)))


def jwt(issuer, subject, **claims):
    def part(content):
        return urlsafe_b64encode(content).rstrip(b"=")

    names = {"iss": issuer.public_key.decode(), "sub": subject.public_key.decode()}
    parts = {"typ": "JWT", "alg": "ed25519-nkey"}, names | {"nats": claims | {"version": 2}}
    signed = b".".join(part(json.dumps(each).encode()) for each in parts)
    return (signed + b"." + part(issuer.sign(signed))).decode()


async def test_a_credentials_file_lets_in(tmp_path):
    operator, user = key_of(nkeys.PREFIX_BYTE_OPERATOR), key_of(nkeys.PREFIX_BYTE_USER)
    system, account = (key_of(nkeys.PREFIX_BYTE_ACCOUNT) for _ in range(2))
    free = dict.fromkeys(["subs", "data", "payload"], -1)
    limits = free | dict.fromkeys(["conn", "disk_storage", "streams", "consumer"], -1)
    known = {
        system.public_key.decode(): jwt(operator, system, type="account"),
        account.public_key.decode(): jwt(operator, account, type="account", limits=limits),
    }
    config = (
        f'operator: "{jwt(operator, operator, type="operator")}"\nresolver: MEMORY\n'
        f"system_account: {system.public_key.decode()}\nresolver_preload: {json.dumps(known)}"
    )
    blocks = {"NATS USER JWT": jwt(account, user, type="user", **free)}
    blocks["USER NKEY SEED"] = user.seed.decode()
    (tmp_path / "creds").write_text(
        "".join(f"-----BEGIN {k}-----\n{v}\n------END {k}------\n\n" for k, v in blocks.items())
    )
    with nats(tmp_path, config=config) as server:
        assert await works(tmp_path, f"{server.url}?creds={tmp_path}/creds")
        await refused(server.url, Unauthorized)


async def test_tls_checks_both_sides(tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca")
    trustme.CA().cert_pem.write_to_path(tmp_path / "other")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    files = f'cert_file: "{tmp_path}/pem", key_file: "{tmp_path}/pem", ca_file: "{tmp_path}/ca"'
    config = f"tls {{ {files}, verify: true }}\nauthorization {{ token: s3cret }}"
    with nats(tmp_path, config=config) as server:
        url = f"tls://s3cret@{server.hosts}"
        assert await works(tmp_path, f"{url}?ca={tmp_path}/ca&cert={tmp_path}/pem")
        wrong = f"{url}?ca={tmp_path}/other&cert={tmp_path}/pem"
        assert "certificate" in await refused(wrong, Unreachable)
        await refused(f"{url}?ca={tmp_path}/ca", Unreachable)


async def test_a_tls_url_never_talks_in_clear(cluster, url):
    async with callboard.connect(url):
        await refused(url.replace("nats://", "tls://"), Unreachable)


async def test_a_cluster_that_is_not_there_is_named(url):
    assert "has no cluster called" in await refused(url, Unreachable)


@pytest.mark.parametrize(
    "url",
    [
        "http://h",
        "nats://",
        "nats://h:x",
        "nats://h/a.b",
        "nats://h/>",
        "nats://u:hunter2/@h",
        "nats://h?x=1",
    ],
)
def test_a_bad_url_is_refused_without_being_quoted(url):
    with pytest.raises(InvalidInput) as caught:
        Address(url)
    assert "hunter2" not in str(caught.value)


def test_a_list_of_servers_may_repeat_the_scheme():
    assert str(Address(" NATS://u:p@a, nats://b:1/x/\n")) == "nats://a:4222,b:1/x"
