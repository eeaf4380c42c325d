"""Faults of commits."""

from random import Random
from typing import TYPE_CHECKING, Any

from callboard.testing.faults.base import Fault, burst

if TYPE_CHECKING:
    from callboard.testing.simulator.commits import Commit
    from callboard.testing.simulator.world import World


class CommitFault(Fault, frozen=True):
    rate = 0.025

    def strike(self, commit: "Commit", world: "World") -> None:
        raise NotImplementedError


class KillInCommit(CommitFault, frozen=True):
    """The process dies with a commit in flight, which has `landed` on the disk or has not."""

    landed: bool = False

    @classmethod
    def draw(cls, random: Random) -> dict[str, Any]:
        return {"landed": random.random() < 0.5}

    def strike(self, commit: "Commit", world: "World") -> None:
        commit.lands, commit.fatal = self.landed, True


class FailCommit(CommitFault, frozen=True):
    """A commit reports an error. As after a failed sync, it may have `landed` all the same."""

    landed: bool = False

    @classmethod
    def draw(cls, random: Random) -> dict[str, Any]:
        return {"landed": random.random() < 0.3, "times": burst(random, 3)}

    def strike(self, commit: "Commit", world: "World") -> None:
        commit.lands, commit.error = self.landed, "Input/output error"


class SlowCommit(CommitFault, frozen=True):
    rate = 0.06
    seconds: float = 5

    @classmethod
    def draw(cls, random: Random) -> dict[str, Any]:
        return {"seconds": random.choice((0.05, 0.5, 3, 40, 100))}

    def strike(self, commit: "Commit", world: "World") -> None:
        commit.delay_s = world.bounded(self.seconds)


class DiskFull(CommitFault, frozen=True):
    """This commit fails, and so does every other for `seconds`."""

    rate = 0.008
    seconds: float = 5

    @classmethod
    def draw(cls, random: Random) -> dict[str, Any]:
        return {"seconds": random.choice((0.01, 0.2, 5))}

    def strike(self, commit: "Commit", world: "World") -> None:
        world.full_until = world.elapsed() + world.bounded(self.seconds)
