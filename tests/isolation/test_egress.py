import hashlib
import random

import pytest

from callboard.isolation.gateway.addresses import is_named, is_public
from tests.isolation.stand_ins import serving
from tests.isolation.support import Guardrails, sh

pytestmark = pytest.mark.anyio
PLAIN = "curl -sS --noproxy '' -x $http_proxy"
TUNNEL = f"{PLAIN} --proxytunnel"
BLOB = random.Random(0).randbytes(3_000_000)


@pytest.fixture
def web():
    with serving(lambda request: (200, {}, request.body or BLOB)) as server:
        yield server


@pytest.mark.parametrize("curl", [PLAIN, TUNNEL])
async def test_a_named_host_is_reached_after_one_question(boxed, web, curl):
    ask = Guardrails()
    async with boxed.run(ask=ask, settings={"private_hosts": (f"127.0.0.1:{web.port}",)}) as place:
        there_and_back = f"{curl} {web.url}/a?b | {curl} --data-binary @- {web.url} | sha256sum"
        assert (await sh(place, there_and_back)).startswith(hashlib.sha256(BLOB).hexdigest())
    assert ask.asked == [("networkEgress", f"127.0.0.1:{web.port}")]
    assert [request.path for request in web.seen] == ["/a?b", "/"]
    assert not any("Proxy-Authorization" in request.headers for request in web.seen)


@pytest.mark.parametrize("curl", [PLAIN, TUNNEL])
async def test_private_addresses_and_denied_hosts_are_refused(boxed, web, curl):
    violations = []
    async with boxed.run(violation=violations.append) as place:
        for name in ("127.0.0.1", "localhost", "[::ffff:127.0.0.1]"):
            assert "403" in await sh(place, f"{curl} -f http://{name}:{web.port}", ok=False)
    assert len(violations) == 3 and all("private address" in line for line in violations)
    named = {"private_hosts": ("127.0.0.1",)}
    ask = Guardrails("networkEgress")
    async with boxed.run(ask=ask, violation=violations.append, settings=named) as place:
        assert "403" in await sh(place, f"{curl} -f {web.url}", ok=False)
        assert "407" in await sh(place, f"{curl} -f -x $CALLBOARD_GATEWAY_URL {web.url}", ok=False)
    assert "the rules say no" in violations[-1] and not web.seen


async def test_the_hosts_own_proxy_is_used_and_its_password_stays_outside(boxed, web):
    with serving(lambda request: (403, {}, b"from the outer proxy")) as outer:
        for name in ("http_proxy", "HTTPS_PROXY"):
            boxed.env[name] = outer.url.replace("//", "//me:canary@")
        async with boxed.run(settings={"private_hosts": ("127.0.0.1",)}) as place:
            assert await sh(place, f"{PLAIN} {web.url}/x") == "from the outer proxy"
            assert "502" in await sh(place, f"{TUNNEL} {web.url}", ok=False)
            assert "canary" not in await sh(place, "env")
    assert [(r.command, r.path) for r in outer.seen] == [
        ("GET", f"{web.url}/x"),
        ("CONNECT", f"127.0.0.1:{web.port}"),
    ]
    assert {r.headers["Proxy-Authorization"] for r in outer.seen} == {"Basic bWU6Y2FuYXJ5"}


async def test_garbage_harms_only_its_own_connection(boxed, web):
    async with boxed.run(settings={"private_hosts": ("127.0.0.0/8",)}) as place:
        garbage = "head -c 200000 /dev/urandom | socat - TCP:${CALLBOARD_GATEWAY_URL#*//}"
        many = f"{TUNNEL} --no-progress-meter -Z -d ok '{web.url}/[1-5]'"
        assert await sh(place, f"{garbage} 2>/dev/null; {many}") == "ok" * 5


def test_only_public_unicast_addresses_are_public():
    private = """0.0.0.0 10.1.2.3 100.100.100.200 127.8.8.8 168.63.129.16 169.254.169.254 172.16.0.1
    192.0.0.192 192.168.1.1 198.18.0.1 224.0.0.1 255.255.255.255 :: ::1 ::10.0.0.1 ::ffff:10.0.0.1
    64:ff9b::a00:1 2002:a00:1:: fd00:ec2::254 fe80::1%eth0 fec0::1 ff0e::1"""
    assert not list(filter(is_public, private.split()))
    assert all(map(is_public, ["93.184.216.34", "2606:2800:220:1::1", "64:ff9b::5db8:d822"]))


def test_a_rule_names_a_network_a_host_or_one_port():
    rules = ["10.0.0.0/8", "*.corp.test", "DB.test:5432"]
    assert is_named(rules, "anything.test", 80, "10.2.3.4")
    assert is_named(rules, "pypi.corp.test", 443, "192.168.0.1")
    assert is_named(rules, "db.test", 5432, "192.168.0.1")
    assert not is_named(rules, "db.test", 22, "192.168.0.1")
    assert not is_named(rules, "corp.test.evil.test", 443, "192.168.0.1")
