"""Clusters for tests."""

import os
import time
from contextlib import contextmanager
from contextvars import Context
from functools import partial
from itertools import count

import anyio
import pytest

from callboard.cluster.layout import Plan
from callboard.cluster.worker import Worker
from callboard.portal import Portal
from tests.cluster import servers


def require_nats():
    if servers.PROGRAM is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("nats-server is not installed")


def nats(folder, config=""):
    require_nats()
    return servers.Nats(folder, 1, config)


def in_each_shard(shards):
    """The name of a workspace for each."""
    plan = Plan(shards=shards)
    return [
        next(name for n in count() if plan.shard_of(name := f"team{n}") == shard)
        for shard in range(shards)
    ]


async def eventually(condition, limit_s=20):
    """For what other processes and JetStream's timers bring about."""
    with anyio.fail_after(limit_s):
        while not condition():
            await anyio.sleep(0.01)


@contextmanager
def one_worker(data, options):
    """A server, and on a thread a worker with two shards. Gives the URL."""
    with nats(data.with_name("nats")) as server:
        opening = partial(Worker.open, server.url, data, shards=2, lease_s=1, **options)
        portal = Context().run(Portal, opening, "asyncio")
        try:
            while len(portal.value.shards) < 2:
                time.sleep(0.005)
            yield server.url
        finally:
            portal.close()
