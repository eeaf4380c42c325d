"""A set of changes that is stored whole or not at all."""

from collections.abc import Hashable
from typing import Final

import msgspec

from callboard.domain.published import DomainEvent

encode: Final = msgspec.msgpack.Encoder().encode


class Batch:
    """Values are encoded as they are added, so a bad one fails its own caller and nobody else.

    Once it is on disk, its `published` events are in the outbox and its `bells` ring.
    """

    __slots__ = ("bells", "changes", "drops", "published")

    def __init__(self, *bells: Hashable) -> None:
        self.changes: dict[bytes, bytes | None] = {}
        self.drops: list[bytes] = []
        self.published: list[bytes] = []
        self.bells = list(bells)

    def put(self, key: bytes, value: object) -> None:
        self.changes[key] = encode(value)

    def delete(self, key: bytes) -> None:
        self.changes[key] = None

    def drop(self, prefix: bytes) -> None:
        """Delete every key with this prefix, including those put in the same commit."""
        self.drops.append(prefix)

    def merge(self, other: "Batch") -> None:
        self.changes.update(other.changes)
        self.drops += other.drops
        self.published += other.published
        self.bells += other.bells

    def publish(self, event: DomainEvent) -> None:
        self.published.append(encode(event))
