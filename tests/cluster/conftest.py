import secrets
from contextlib import asynccontextmanager

import pytest

from callboard.cluster.address import Address
from callboard.cluster.layout import Cluster
from callboard.cluster.worker import Worker
from tests.callboard.server.support import OPTIONS
from tests.cluster.support import eventually, nats


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Its messages are small, so that much is above their size."""
    with nats(tmp_path_factory.mktemp("nats"), config="max_payload: 65536") as started:
        yield started


@pytest.fixture
def url(server):
    return f"{server.url}/c{secrets.token_hex(4)}"


@pytest.fixture
async def cluster(url):
    """Of one shard."""
    async with (address := Address(url)).connected() as connection:
        cluster = await Cluster.found(connection, address.name, shards=1, lease_s=1)
        cluster.js = connection.jetstream(timeout=30)  # Unlike a worker, a test asks only once.
        yield cluster


@pytest.fixture
def working(url, tmp_path):
    """Opens a worker, and waits until it serves `holds` shards."""

    @asynccontextmanager
    async def working(name="one", shards=1, holds=None, **options):
        options = OPTIONS | {"shards": shards, "lease_s": 1} | options
        async with Worker.open(url, tmp_path / name, **options) as worker:
            await eventually(lambda: len(worker.shards) >= (shards if holds is None else holds))
            yield worker

    return working
