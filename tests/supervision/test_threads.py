import threading
from functools import partial

import anyio
import pykka
import pytest

from callboard.supervision import ActorDied, Child, InlineExecutor, Threaded, TooManyRestarts
from tests.supervision.probe import Tree, boom, itself

pytestmark = pytest.mark.anyio


class Blocking(pykka.ThreadingActor):
    def __init__(self, log, start=None):
        super().__init__()
        self.log, self.hook = log, start
        self._host = "its own attribute"

    def on_start(self):
        self.log.append("+t")
        if self.hook:
            self.hook()

    def on_receive(self, message):
        return message(self)

    def on_stop(self):
        self.log.append("-t")


def threaded(tree, start=None, **spec):
    return Child("t", partial(Threaded, Blocking, tree.log, start), **spec)


@pytest.fixture(autouse=True)
def no_thread_is_left():
    before = set(threading.enumerate())
    yield
    assert not set(threading.enumerate()) - before


@pytest.mark.parametrize("inline", [False, True])
async def test_a_pykka_actor_answers_crashes_and_restarts(inline):
    tree = Tree(executor=InlineExecutor() if inline else None)
    async with tree.running(threaded(tree)) as [t]:
        first, thread = await t.ask(lambda actor: (actor, threading.current_thread()))
        assert (thread is threading.current_thread()) == inline
        with pytest.raises(ActorDied, match="boom"):
            await t.ask(boom)
        assert await t.ask(itself) is not first
    assert tree.story() == "-t +t -t -root"


@pytest.mark.parametrize("inline", [False, True])
async def test_a_pykka_actor_that_cannot_start_escalates(inline):
    tree = Tree(executor=InlineExecutor() if inline else None)
    with pytest.raises(TooManyRestarts):
        async with tree.running(threaded(tree, boom), max_restarts=1):
            pytest.fail("the block ran")
    assert tree.story() == "+root +t -t +t -t -root"


async def test_a_pykka_actor_that_stops_itself_ends_normally_and_strands_no_ask():
    tree = Tree()
    async with tree.running(threaded(tree, restart="transient")) as [t]:
        t.tell(lambda actor: actor.stop())
        with pytest.raises(ActorDied):
            await t.ask(itself, 5)
    assert (tree.story(), tree.crashes) == ("-t -root", [])


async def test_a_failure_on_pykkas_own_mail_crashes_the_actor():
    tree = Tree()
    async with tree.running(threaded(tree, restart="temporary")) as [t]:
        t.tell(lambda actor: actor.actor_ref.tell(boom))
        with pytest.raises(ActorDied, match="boom"):
            await t.ask(itself, 5)


async def test_a_pool_runs_calls_side_by_side_reuses_threads_and_passes_errors_on():
    tree, barrier, threads = Tree(), threading.Barrier(3, timeout=10), set()

    def meet():
        barrier.wait()
        threads.add(threading.current_thread())

    async with tree.running():
        for _ in range(2):
            async with anyio.create_task_group() as calls:
                for _ in range(3):
                    calls.start_soon(tree.system.executor.run, meet, "pool")
        with pytest.raises(ValueError, match="boom"):
            await tree.system.executor.run(boom, "pool")
    assert len(threads) == 3


async def test_a_cancelled_call_is_abandoned_and_its_thread_ends_when_it_returns():
    tree, release, threads = Tree(), threading.Event(), []

    def hang():
        threads.append(threading.current_thread())
        tree.system.post(scope.cancel)
        release.wait(10)

    async with tree.running():
        with anyio.CancelScope() as scope:
            await tree.system.executor.run(hang, "pool")
        assert await tree.system.executor.run(threading.current_thread, "pool") not in threads
    release.set()
    threads[0].join(10)


async def test_the_inline_executor_uses_no_thread():
    assert (
        await InlineExecutor().run(threading.current_thread, "pool") is threading.current_thread()
    )
