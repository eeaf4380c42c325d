from random import Random

import anyio
import pytest
import trio
import trio.testing

from callboard.supervision import Actor, ActorDied, Backoff, Promise, Supervision, TooManyRestarts
from tests.supervision.probe import Tree, boom, itself, settle

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("strategy", "story"),
    [
        ("one_for_one", "-b +b"),
        ("dynamic", "-b +b"),
        ("rest_for_one", "-b -d -c +b +c +d"),
        ("one_for_all", "-b -d -c -a +a +b +c +d"),
    ],
)
@pytest.mark.parametrize("hook", [None, lambda _: anyio.sleep(0)])
async def test_a_strategy_restarts_its_group_in_order_and_nothing_else(strategy, story, hook):
    tree = Tree()
    specs = [tree.child(name, start=hook, stop=hook) for name in "abcd"]
    async with tree.running(*specs, strategy=strategy) as [_, b, _, d]:
        failing, behind = b.call(boom), b.call(itself)
        await behind
        await d.ask(itself)
        assert isinstance(failing.error, ActorDied)
        assert tree.story() == story
        tree.log.clear()
    assert tree.story() == "-d -c -b -a -root"


@pytest.mark.parametrize(
    ("restart", "end", "story"),
    [
        ("permanent", boom, "-a +a"),
        ("permanent", Actor.stop, "-a +a"),
        ("transient", boom, "-a +a"),
        ("transient", Actor.stop, "-a"),
        ("temporary", boom, "-a"),
        ("temporary", Actor.stop, "-a"),
    ],
)
async def test_the_restart_kind_decides_who_comes_back(restart, end, story):
    tree, behind = Tree(), Promise()
    async with tree.running(tree.child("a", restart=restart), tree.child("b")) as [a, _]:
        a.tell(end)
        a.call(itself).on_settled(behind.resolve)
        await behind
        assert (tree.story(), a.alive) == (story, "+" in story)


async def test_a_group_restart_drops_a_temporary_sibling():
    tree = Tree()
    specs = tree.child("a", restart="temporary"), tree.child("b")
    async with tree.running(*specs, strategy="one_for_all") as [_, b]:
        b.tell(boom)
        await b.ask(itself)
        assert tree.story() == "-b -a +b"


async def test_too_many_restarts_escalate():
    tree = Tree()
    middle = tree.child("m", tree.child("a"), tree.child("b"), policy=Supervision(max_restarts=1))
    async with tree.running(middle, tree.child("other")) as [m, _]:
        a = await m.ask(lambda actor: actor.child("a"))
        a.tell(boom)
        with pytest.raises(ActorDied):
            await a.ask(boom)
        await settle()
        await m.ask(itself)
        assert tree.story() == "-a +a -a -b -m +m +a +b"
        path, error = tree.crashes[-1]
        assert (path, type(error), type(error.__cause__)) == ("root/m", TooManyRestarts, ValueError)


async def test_a_dynamic_child_that_keeps_crashing_is_dropped_alone():
    tree = Tree()
    async with tree.running(
        tree.child("a"), tree.child("b"), strategy="dynamic", max_restarts=1
    ) as [a, b]:
        for ref in (a, a, b):
            ref.tell(boom)
        with pytest.raises(ActorDied):
            await a.ask(itself)
        await b.ask(itself)
        assert await tree.root.ask(lambda actor: actor.children) == [b]


def test_back_off_doubles_to_its_cap_and_a_quiet_window_resets_it():
    async def main():
        tree, waits = Tree(), []
        specs = tree.child("first", restart="temporary"), tree.child("a")
        backoff = Backoff(1, 4, jitter=0)
        async with tree.running(
            *specs, strategy="one_for_all", max_restarts=5, within_s=60, backoff=backoff
        ) as [_, a]:
            for quiet_s in (0, 0, 0, 0, 0, 60):
                await trio.sleep(quiet_s)
                began = trio.current_time()
                a.tell(boom)
                await a.ask(itself)
                waits.append(trio.current_time() - began)
        return waits

    assert trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0)) == [0, 1, 2, 4, 4, 0]


def test_jitter_only_shortens_a_delay():
    delays = {Backoff(1, 8).delay_s(10_000, Random(seed)) for seed in range(20)}
    assert len(delays) == 20
    assert all(6 <= delay <= 8 for delay in delays)


async def test_a_slow_start_holds_its_mail_and_its_younger_siblings():
    tree, gate = Tree(), Promise()
    async with tree.running() as []:
        root = await tree.root.ask(itself)
        a = root.spawn(tree.child("a", start=lambda _: gate))
        b = root.spawn(tree.child("b"))
        a.tell("mail")
        with pytest.raises(ValueError, match="already has a child"):
            root.spawn(tree.child("a"))
        await settle()
        assert tree.story() == "+a"
        gate.resolve(None)
        await b.ask(itself)
        assert tree.story() == "+a mail +b"


async def test_a_failed_start_fails_the_asks_and_keeps_the_plain_mail():
    tree, gate = Tree(), Promise()
    async with tree.running() as []:
        root = await tree.root.ask(itself)
        a = root.spawn(tree.child("a", start=lambda actor: None if actor.restarts else gate))
        a.tell("mail")
        asked = a.call("asked")
        gate.reject(KeyError())
        with pytest.raises(ActorDied):
            await asked
        await a.ask(itself)
        assert tree.story() == "+a -a +a mail"


@pytest.mark.parametrize(
    "fail",
    [
        lambda actor: actor.start_task(Promise.rejected(KeyError()).wait),
        lambda actor: actor.upon(Promise.rejected(KeyError()), "never"),
    ],
)
async def test_a_failed_task_or_promise_crashes_its_actor(fail):
    tree = Tree()
    async with tree.running(tree.child("a", restart="temporary")) as [a]:
        await a.ask(fail)
        await settle()
        assert not a.alive
        assert [(path, type(error)) for path, error in tree.crashes] == [("root/a", KeyError)]


async def test_intercept_can_crash_the_receiver():
    tree = Tree(intercept=lambda ref, message: message == "poison" and boom())
    async with tree.running(tree.child("a")) as [a]:
        a.tell("poison")
        await a.ask("fine")
        assert tree.story() == "-a +a fine"


async def test_a_stopped_hook_sees_no_children():
    tree = Tree()
    spec = tree.child("a", tree.child("b"), stop=lambda actor: tree.log.append(actor.children))
    async with tree.running(spec) as [a]:
        await a.stop()
        assert (tree.story(), tree.crashes) == ("-b -a []", [])


async def test_the_grace_time_bounds_a_handler_and_a_hook():
    tree = Tree()

    def hang(_):
        return anyio.sleep_forever()

    async with tree.running(tree.child("a", stop=hang, grace_s=0.02)) as [a]:
        replies = [a.call(hang), a.call("behind")]
        await a.stop()
        assert [type(reply.error) for reply in replies] == [ActorDied, ActorDied]
        assert tree.story() == "-a"


async def test_the_tree_moves_on_from_a_task_that_ignores_cancellation():
    tree, gate = Tree(), Promise()

    async def stubborn():
        with anyio.CancelScope(shield=True):
            await gate
        tree.log.append("done")

    async with tree.running(tree.child("a", grace_s=0.01)) as [a]:
        await a.ask(lambda actor: actor.start_task(stubborn))
        await a.stop()
        tree.system.ended.on_settled(gate.resolve)
    assert tree.story() == "-a -root done"


@pytest.mark.parametrize("end", [boom, Actor.stop])
async def test_a_parent_stops_when_its_significant_child_is_gone_for_good(end):
    tree = Tree()
    main = tree.child("main", restart="temporary", significant=True)
    parent = tree.child("parent", tree.child("aide", significant=True), main, restart="transient")
    async with tree.running(parent) as [ref]:
        aide, main = await ref.ask(lambda actor: actor.children)
        aide.tell(boom)
        await aide.ask(itself)
        main.tell(end)
        await settle()
        assert (tree.story(), ref.alive, ref.reason) == (
            "-aide +aide -main -aide -parent",
            False,
            None,
        )
