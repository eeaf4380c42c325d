"""Random trees under random crashes and stops, on trio's virtual clock."""

import contextlib
from functools import partial
from random import Random

import pytest
import trio
import trio.testing

from callboard.supervision import (
    Actor,
    ActorDied,
    Backoff,
    Child,
    MailboxFull,
    Promise,
    Source,
    Supervision,
    System,
    TooManyRestarts,
)

STRATEGIES = ["one_for_one", "one_for_all", "rest_for_one", "dynamic"]


class Injected(Exception):
    pass


class World:
    def __init__(self, seed):
        self.random = Random(seed)
        self.refs = []
        self.live = {}
        self.trace = []
        self.faults = []
        self.tasks = 0
        self.names = 0

    def check(self, holds, what):
        # An assertion inside an actor would only crash that actor.
        if not holds:
            self.faults.append(what)

    def on_crash(self, path, error):
        self.check(isinstance(error, Injected | TooManyRestarts), (path, error))

    def chance(self, share):
        return self.random.random() < share

    def maybe_crash(self, share=0.06):
        if self.chance(share):
            raise Injected

    async def pause(self):
        await trio.sleep(self.random.choice([0, 0, 0.01, 0.1, 0.5, 2]))

    def spec(self, depth):
        random = self.random
        self.names += 1
        backoff = random.choice([None, Backoff(0.1, 1)])
        policy = Supervision(random.choice(STRATEGIES), random.choice([1, 3, 8]), 50, backoff)
        children = [self.spec(depth - 1) for _ in range(random.randint(1, 3) if depth else 0)]
        return Child(
            f"n{self.names}",
            partial(Node, self, policy, children),
            random.choice(["permanent", "permanent", "transient", "temporary"]),
            capacity=random.choice([1, 3, 100]),
            grace_s=random.choice([0.3, 1, 5]),
        )


class Node(Actor):
    def __init__(self, world, supervision, specs):
        self.world, self.supervision, self.specs = world, supervision, specs
        self.tasks = 0
        self.handling = self.ended = False

    def note(self, what):
        self.world.trace.append((trio.current_time(), self.ref.path, what))
        self.world.check(self.world.live.get(self.ref.path) is self, (self.ref.path, "stale", what))

    def now_or_later(self, step):
        if self.world.chance(0.5):
            return step()

        async def later():
            self.handling = True
            try:
                await self.world.pause()
                return step()
            finally:
                self.handling = False

        return later()

    def started(self):
        world, path = self.world, self.ref.path
        world.check(path not in world.live, (path, "overlaps its predecessor"))
        world.live[path] = self
        world.refs.append(self.ref)
        self.note("started")
        return self.now_or_later(self.begin)

    def begin(self):
        for spec in self.specs:
            self.spawn(spec)
        self.act()

    def act(self):
        world = self.world
        if world.chance(0.3):
            self.start_task(self.work)
        if world.chance(0.2):
            self.after(world.random.choice([0, 0.2, 1000]), "tick")
        if world.chance(0.2):
            self.watch(world.random.choice(world.refs))
        if world.chance(0.03):
            self.stop()
        if world.chance(0.03):
            self.spawn(world.spec(0))
        world.maybe_crash()

    async def work(self):
        self.tasks += 1
        self.world.tasks += 1
        try:
            await self.world.pause()
            self.world.maybe_crash(0.1)
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(self.world.random.choice([0, 0.2]))
            self.tasks -= 1
            self.world.tasks -= 1

    def receive(self, message):
        self.note("receive")
        self.world.check(not (self.handling or self.ended), (self.ref.path, "not ready for mail"))
        return self.now_or_later(partial(self.answer, message))

    def answer(self, message):
        if isinstance(message, Promise):
            message.resolve(None)
        if message == "crash":
            raise Injected
        self.act()
        if message == "defer":
            reply = Promise()
            self.after(0.3, reply)
            return reply
        return message

    def stopped(self, reason):
        world, path = self.world, self.ref.path
        self.note("stopped")
        below = [other for other in world.live if other.startswith(path + "/")]
        world.check(not (below or self.tasks or self.handling or self.ended), (path, "too early"))
        self.ended = True
        self.after(1000, "void")
        self.start_task(self.work)
        if world.chance(0.5):
            return self.stop_slowly()
        del world.live[path]
        return world.maybe_crash()

    async def stop_slowly(self):
        try:
            await self.world.pause()
            self.world.maybe_crash()
        finally:
            del self.world.live[self.ref.path]


class Root(Actor):
    supervision = Supervision("dynamic", max_restarts=20, within_s=50)

    def __init__(self, world):
        self.world = world

    def started(self):
        self.world.refs.append(self.spawn(self.world.spec(2)))
        self.world.refs.append(self.spawn(self.world.spec(self.world.random.randint(1, 3))))


async def ask(ref, message):
    with contextlib.suppress(ActorDied):
        assert await ref.ask(message, None) == (None if message == "defer" else message)


def assert_at_rest(snapshot):
    assert (snapshot.state, snapshot.mailbox) == ("idle", 0), snapshot
    for child in snapshot.children:
        assert_at_rest(child)


async def play(seed):
    world = World(seed)
    random = world.random
    system = System(source=Source(seed), on_crash=world.on_crash)
    with trio.fail_after(5000):
        async with (
            trio.open_nursery() as askers,
            system.running(Child("root", lambda: Root(world))),
        ):
            for _ in range(60):
                ref = random.choice([ref for ref in world.refs if ref.alive] or world.refs)
                move = random.choice(["ask"] * 4 + ["defer", "crash", "tell", "send", "stop"])
                if move == "stop" and world.chance(0.4):
                    askers.start_soon(ref.stop().wait)
                elif move == "send":
                    askers.start_soon(ref.send, move)
                elif move == "tell":
                    with contextlib.suppress(MailboxFull):
                        ref.tell("crash")
                else:
                    askers.start_soon(ask, ref, move)
                if world.chance(0.5):
                    await trio.sleep(random.choice([0, 0.01, 0.1, 0.5]))
            if world.chance(0.5):
                # Left alone, the tree comes to rest, and no ask needs its end to settle.
                await trio.sleep(500)
                assert_at_rest(system.snapshot())
                assert not askers.child_tasks
    assert world.faults == []
    assert (world.live, world.tasks, system.pending_timers) == ({}, 0, 0)
    assert not any(ref.alive for ref in world.refs)
    return world.trace


def run(seed):
    trio._core._run._r.seed(seed)
    return trio.run(play, seed, clock=trio.testing.MockClock(autojump_threshold=0))


@pytest.fixture(autouse=True)
def seeded_scheduler(monkeypatch):
    monkeypatch.setattr(trio._core._run, "_ALLOW_DETERMINISTIC_SCHEDULING", True)


@pytest.mark.parametrize("seed", range(150))
def test_a_random_tree_keeps_every_invariant(seed):
    assert run(seed)


@pytest.mark.parametrize("seed", range(5))
def test_a_seed_replays_exactly(seed):
    assert run(seed) == run(seed)
