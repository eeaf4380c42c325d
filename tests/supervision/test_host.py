import asyncio
import signal
from contextvars import ContextVar

import anyio
import pytest
import trio
import trio.testing

from callboard.supervision import (
    ActorDied,
    Promise,
    Source,
    TooManyRestarts,
)
from tests.supervision.probe import Tree, boom, itself, settle

pytestmark = pytest.mark.anyio

who = ContextVar("who", default="nobody")


def slow(tree):
    return [tree.child(name, stop=lambda _: anyio.sleep(0)) for name in "ab"]


async def test_a_senders_context_variables_reach_no_handler_task_or_child():
    who.set("host")
    tree = Tree()

    def note(_=None):
        tree.log.append(who.get())

    async def note_async(_=None):
        note()

    async def leaky(actor):
        who.set("handler")
        actor.start_task(note_async)
        actor.spawn(tree.child("child", start=note))

    async with tree.running(tree.child("a")) as [a]:
        who.set("sender")
        for message in (leaky, note, note_async):
            await a.ask(message)
            await a.call(message if message is not leaky else note)
        await settle()
        assert tree.log == ["+child", *["host"] * 7]


@pytest.mark.parametrize("error", [KeyError(), KeyboardInterrupt(), SystemExit(3)])
async def test_an_exception_from_the_block_comes_out_unwrapped_after_an_orderly_stop(error):
    tree = Tree()
    with pytest.raises(type(error)) as raised:
        async with tree.running(*slow(tree)):
            raise error
    assert raised.value is error
    assert tree.story() == "-b -a -root"


async def test_a_cancelled_scope_stops_the_tree_in_order():
    tree = Tree()
    with anyio.CancelScope() as scope:
        async with tree.running(*slow(tree)):
            scope.cancel()
            await anyio.sleep_forever()
    assert scope.cancelled_caught
    assert tree.story() == "-b -a -root"


async def test_cancelling_before_the_start_leaves_nothing_running():
    tree = Tree()
    with anyio.move_on_after(0) as scope:
        async with tree.running(*slow(tree)):
            pytest.fail("the block ran")
    assert scope.cancelled_caught
    assert tree.story() == "+root +a +b -b -a -root"


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("times", [1, 3])
async def test_a_native_cancel_stops_the_tree_in_order(times):
    tree = Tree()

    async def host():
        async with tree.running(*slow(tree)):
            await anyio.sleep_forever()

    task = asyncio.create_task(host())
    await settle()
    for _ in range(times):
        task.cancel()
        await asyncio.sleep(0)
    await asyncio.wait([task])
    assert task.cancelled()
    assert tree.story() == "-b -a -root"


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_future_cancelled_elsewhere_crashes_only_the_actor_that_reads_it():
    future = asyncio.get_running_loop().create_future()
    future.cancel()

    async def wait(_):
        await future

    tree = Tree()
    async with tree.running(tree.child("a"), tree.child("b")) as [a, _]:
        for message in (wait, lambda _: future.result()):
            with pytest.raises(ActorDied):
                await a.call(message)
        await a.ask(itself)
        assert tree.story() == "-a +a -a +a"


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
def test_ctrl_c_while_the_host_waits_stops_the_tree_in_order(backend):
    trees = []

    async def main():
        trees.append(tree := Tree())
        async with tree.running(*slow(tree)):
            tree.system.post(lambda: signal.raise_signal(signal.SIGINT))
            await anyio.sleep_forever()

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            trio.run(main) if backend == "trio" else asyncio.run(main())
    finally:
        signal.signal(signal.SIGINT, previous)
    assert trees[0].story() == "-b -a -root"


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
def test_an_interrupt_inside_a_handler_reaches_the_host_and_fails_the_asks(backend):
    replies = []

    def interrupt(_):
        raise KeyboardInterrupt

    async def main():
        tree = Tree()
        async with tree.running(tree.child("a")) as [a]:
            replies.extend([a.call(lambda _: Promise()), a.call(interrupt), a.call("behind")])
            await anyio.sleep_forever()

    with pytest.raises(KeyboardInterrupt):
        trio.run(main) if backend == "trio" else asyncio.run(main())
    assert [type(reply.error) for reply in replies] == [ActorDied] * 3


async def test_a_root_that_cannot_start_raises():
    tree = Tree()
    with pytest.raises(TooManyRestarts):
        async with tree.running(tree.child("a", start=boom)):
            pytest.fail("the block ran")


async def test_a_root_that_crashes_later_rejects_ended():
    tree = Tree()
    async with tree.running(tree.child("a")):
        tree.root.tell(boom)
        with pytest.raises(ValueError, match="boom"):
            await tree.system.ended
    assert tree.story() == "-a -root"


def test_ids_rise_and_a_seed_repeats_them():
    class Frozen(Source):
        def now(self):
            return 1.0

    one, two = Frozen(1), Frozen(1)
    ids = [one.new_id() for _ in range(100)]
    assert ids == sorted(set(ids)) == [two.new_id() for _ in range(100)]
    assert one.new_id(after="7" * 32) > "7" * 32


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
def test_an_interrupt_inside_a_task_reaches_the_host_after_the_other_tasks_end(backend):
    ended = []

    async def linger():
        try:
            await anyio.sleep_forever()
        finally:
            with anyio.CancelScope(shield=True):
                await anyio.lowlevel.checkpoint()
            ended.append("lingering")

    async def leave():
        raise SystemExit(3)

    async def main():
        tree = Tree()
        async with tree.running(tree.child("a")) as [a]:
            await a.ask(lambda actor: [actor.start_task(each) for each in (linger, leave)])
            await anyio.sleep_forever()

    with pytest.raises(SystemExit, match="3"):
        anyio.run(main, backend=backend)
    assert ended == ["lingering"]
