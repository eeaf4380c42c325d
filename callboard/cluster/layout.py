"""What a cluster keeps in JetStream, and under which names. No user's text is in any of them."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Final, Self, TypeVar

import anyio
import msgspec
from msgspec import Struct
from nats.aio.client import Client
from nats.errors import ConnectionClosedError
from nats.js import api
from nats.js.errors import APIError, NotFoundError

from callboard.cluster.address import OUTAGE
from callboard.domain.agent import workspace_id
from callboard.domain.errors import InvalidInput, StoreError
from callboard.domain.limits import check_range
from callboard.remote.errors import Unreachable

T = TypeVar("T")

WRONG_LAST_SEQUENCE: Final = 10071
NAME_IN_USE: Final = 10058
NO_STREAM: Final = 10059
NO_REPLICAS_ON_ONE_SERVER: Final = 10074
CONSUMER: Final = "workers"
REQUEST_TIMEOUT_S: Final = 1.0
PATIENCE_S: Final = 30.0


class Plan(Struct, frozen=True, kw_only=True):
    """Fixed when the cluster is made. `id` tells it from an earlier one of the same name."""

    shards: int = 16
    replicas: int = 3
    lease_s: float = 4.0
    id: str = msgspec.field(default_factory=lambda: secrets.token_hex(6))

    def __post_init__(self) -> None:
        check_range("shards", self.shards, 1, 1024)
        check_range("replicas", self.replicas, 1, 5)
        check_range("lease_s", self.lease_s, 0.5, 600)

    def shard_of(self, workspace: str) -> int:
        return self.shard_of_key(workspace_id(workspace).bytes)

    def shard_of_key(self, key: bytes) -> int:
        """For a key that starts with a workspace's id."""
        return int.from_bytes(key[:6]) % self.shards


class Cluster:
    def __init__(self, nats: Client, name: str, plan: Plan) -> None:
        self.nats = nats
        self.js = nats.jetstream(timeout=REQUEST_TIMEOUT_S)
        self.name = name
        self.plan = plan
        self.leases = f"{name}-leases"
        # Half, since JetStream's API gives a stored message back in base64.
        self.piece_bytes = min(nats.max_payload, 2**20) // 2

    @classmethod
    async def found(cls, nats: Client, name: str, **wanted: float | None) -> Self:
        """Join the cluster, and make what is missing of it. Many may do so at once."""
        given = {key: value for key, value in wanted.items() if value is not None}
        replicas = 3 if nats._server_info.get("cluster") else 1
        cluster = cls(nats, name, Plan(**{"replicas": replicas} | given))  # type: ignore[arg-type]
        await cluster._add_stream(
            cluster.leases,
            [cluster.subject("lease", "*")],
            retention=api.RetentionPolicy.WORK_QUEUE,
            description=msgspec.json.encode(cluster.plan).decode(),
        )
        info = await patiently(partial(cluster.js.stream_info, cluster.leases))
        cluster.plan = _plan_in(info)
        for key, value in given.items():
            if (fixed := getattr(cluster.plan, key)) != value:
                raise InvalidInput(f"The cluster {name} was made with {key} {fixed}, not {value}.")
        # A lease is published last, so a log that has been lost is never made again, empty.
        if info.state.messages < cluster.plan.shards:
            await cluster._make()
        return cluster

    @classmethod
    async def find(cls, nats: Client, name: str, patience_s: float = PATIENCE_S) -> Self:
        ask = partial(nats.jetstream(timeout=REQUEST_TIMEOUT_S).stream_info, f"{name}-leases")
        try:
            info = await patiently(ask, NO_STREAM, patience_s)
        except StoreError as error:
            raise Unreachable(str(error)) from None
        if info is None:
            raise Unreachable(f"NATS has no cluster called {name}. Start a worker.")
        return cls(nats, name, _plan_in(info))

    def subject(self, kind: str, which: object) -> str:
        return f"{self.name}.{kind}.{which}"

    def log(self, shard: int) -> str:
        return f"{self.name}-log-{shard}"

    def bucket(self, shard: int) -> str:
        return f"{self.name}-snapshots-{shard}"

    async def _make(self) -> None:
        config = api.ConsumerConfig(
            durable_name=CONSUMER,
            ack_policy=api.AckPolicy.EXPLICIT,
            ack_wait=self.plan.lease_s,
            max_deliver=-1,
            max_ack_pending=-1,
        )
        await patiently(partial(self.js.add_consumer, self.leases, config))
        room = asyncio.Semaphore(8)
        await asyncio.gather(*(self._make_shard(each, room) for each in range(self.plan.shards)))

    async def _make_shard(self, shard: int, room: asyncio.Semaphore) -> None:
        async with room:
            await self._add_stream(
                self.log(shard), [self.subject("log", shard)], allow_direct=True, deny_purge=True
            )
            bucket, replicas = self.bucket(shard), self.plan.replicas
            await patiently(partial(self.js.create_object_store, bucket, replicas=replicas))
            first = {api.Header.EXPECTED_LAST_SUBJECT_SEQUENCE.value: "0"}
            lease = partial(self.js.publish, self.subject("lease", shard), b"", headers=first)
            await patiently(lease, WRONG_LAST_SEQUENCE)

    async def _add_stream(self, name: str, subjects: list[str], **more: object) -> None:
        async def add() -> None:
            try:
                await self.js.stream_info(name)
            except NotFoundError:
                await self.js.add_stream(config.evolve(**more))

        config = api.StreamConfig(
            name=name,
            subjects=subjects,
            num_replicas=self.plan.replicas,
            storage=api.StorageType.FILE,
            discard=api.DiscardPolicy.NEW,  # At a limit, refuse to write. Never drop the oldest.
        )
        await patiently(add, NAME_IN_USE)


async def patiently(
    attempt: Callable[[], Awaitable[T]], harmless: int | None = None, patience_s: float = PATIENCE_S
) -> T:
    """Repeat a request through an election. The error code `harmless` gives None."""
    deadline = anyio.current_time() + patience_s
    while True:
        try:
            return await attempt()
        except OUTAGE as error:
            code = error.err_code if isinstance(error, APIError) else None
            if code is not None and code == harmless:
                return None  # type: ignore[return-value]
            if code == NO_REPLICAS_ON_ONE_SERVER:
                raise StoreError(f"A lone NATS server takes --replicas 1: {error}") from error
            if isinstance(error, ConnectionClosedError) or anyio.current_time() >= deadline:
                raise StoreError(
                    f"JetStream is off, or refuses, or is silent: {error}. "
                    "Was nats-server started with -js?"
                ) from error
        await anyio.sleep(0.1)


def _plan_in(info: api.StreamInfo) -> Plan:
    try:
        return msgspec.json.decode(info.config.description or "", type=Plan)
    except msgspec.DecodeError:
        raise InvalidInput(f"The stream {info.config.name} is not Callboard's.") from None
