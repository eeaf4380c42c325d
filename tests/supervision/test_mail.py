import gc
import weakref

import anyio
import pytest

from callboard.supervision import (
    ActorDied,
    ActorError,
    AskTimeout,
    Child,
    DeadLetter,
    Deadlock,
    Exited,
    MailboxFull,
    Promise,
    Snapshot,
    Supervisor,
    System,
)
from tests.supervision.probe import Tree, boom, itself, settle

pytestmark = pytest.mark.anyio


async def hold(ref):
    gate = Promise()
    ref.tell(lambda _: gate.wait())
    await settle()
    return gate


async def test_all_four_verbs_keep_one_order_across_many_turns():
    tree = Tree()
    async with tree.running(tree.child("a")) as [a]:
        for n in range(0, 9000, 3):
            a.tell(n)
            await a.send(n + 1)
            a.call(n + 2)
        await a.ask(9000)
        assert tree.log == list(range(9001))


async def test_an_async_handler_holds_the_mailbox_and_a_promise_does_not():
    tree, later = Tree(), Promise()
    async with tree.running(tree.child("a")) as [a]:
        deferred = a.call(lambda _: later)
        gate = await hold(a)
        behind = a.call(lambda _: 1)
        await settle()
        assert not behind.settled
        gate.resolve(None)
        assert await behind == 1
        assert not deferred.settled
        later.resolve(2)
        assert await deferred == 2


async def test_a_rejected_promise_fails_the_ask_without_a_crash():
    async def refuse(_):
        return Promise.rejected(KeyError())

    tree = Tree()
    async with tree.running(tree.child("a")) as [a]:
        for message in (refuse, lambda _: Promise.rejected(KeyError())):
            with pytest.raises(KeyError):
                await a.ask(message)
    assert tree.crashes == []


async def test_an_ask_that_timed_out_is_still_handled_unless_it_never_got_in():
    tree = Tree()
    async with tree.running(tree.child("a", capacity=1)) as [a]:
        gate = await hold(a)
        for message in ("queued", "outside"):
            with pytest.raises(AskTimeout):
                await a.ask(message, 0.001)
        gate.resolve(None)
        await a.ask("last")
        assert tree.story() == "queued last"


async def test_a_full_mailbox_refuses_tell_and_call_and_admits_senders_in_order():
    tree = Tree()
    async with tree.running(tree.child("a", capacity=1)) as [a]:
        gate = await hold(a)
        a.tell(0)
        with pytest.raises(MailboxFull):
            a.tell("refused")
        with pytest.raises(MailboxFull):
            await a.call("refused")
        with anyio.move_on_after(0):
            await a.send("cancelled")
        async with anyio.create_task_group() as senders:
            for n in range(1, 5):
                senders.start_soon(a.send if n % 2 else a.ask, n)
                await settle()
            assert tree.system.snapshot().children[0].mailbox == 1
            gate.resolve(None)
        assert tree.log == [0, 1, 2, 3, 4]


async def test_timers_promises_exits_and_stop_pass_the_bound():
    tree, kept, rung = Tree(), Promise(), Promise()
    async with tree.running(tree.child("a", capacity=1), tree.child("b")) as [a, b]:
        actor = await a.ask(itself)
        gate = await hold(a)
        a.tell("mail")
        actor.after(0, "timer")
        actor.upon(kept, "kept")
        actor.watch(b)
        tree.system.call_later(0, lambda: rung.resolve(None))
        await rung
        kept.resolve(None)
        await b.stop()
        stopped = a.stop()
        gate.resolve(None)
        await stopped
        assert tree.log == ["-b", "mail", "timer", "kept", Exited(b, None), "-a"]


async def test_every_waiting_ask_fails_when_its_actor_dies():
    tree = Tree()

    async def outside():
        with pytest.raises(ActorDied):
            await a.ask("outside")

    async with tree.running(tree.child("a", restart="temporary", capacity=1)) as [a]:
        deferred = a.call(lambda _: Promise())
        await settle()
        gate = await hold(a)
        queued = a.call("queued")
        async with anyio.create_task_group() as askers:
            askers.start_soon(outside)
            await settle()
            gate.reject(KeyError())
        for reply in (deferred, queued, a.ask("late")):
            with pytest.raises(ActorDied) as died:
                await reply
            assert isinstance(died.value.__cause__, KeyError)


async def test_only_the_latest_dead_letters_are_kept():
    tree = Tree()
    async with tree.running(tree.child("a")) as [a]:
        await a.stop()
        for n in range(150):
            a.tell(n)
    assert list(tree.system.dead_letters) == [DeadLetter("root/a", n) for n in range(50, 150)]


async def test_a_plain_supervisor_takes_no_messages():
    async with System().running(Child("root", lambda: Supervisor([]))) as root:
        with pytest.raises(TypeError, match="takes no messages"):
            await root.ask("hello")


@pytest.mark.parametrize("wait", [lambda r: r.ask(1), lambda r: r.call(1), lambda r: r.stop()])
async def test_a_handler_that_awaits_its_own_actor_gets_an_error_at_once(wait):
    async def handler(actor):
        with pytest.raises(Deadlock):
            await wait(actor.ref)
        return "refused"

    tree = Tree()
    async with tree.running(tree.child("a")) as [a]:
        assert await a.ask(handler, 2) == "refused"


async def test_a_task_begun_by_a_handler_may_ask_its_own_actor():
    tree, answer = Tree(), Promise()

    async def handler(actor):
        async def task():
            answer.resolve(await actor.ref.ask(lambda _: 7))

        actor.start_task(task)
        await anyio.sleep(0)
        await anyio.sleep(0)
        return actor.ref.call(lambda _: answer)

    async with tree.running(tree.child("a")) as [a]:
        assert await a.ask(handler, 2) == 7


@pytest.mark.parametrize("again", [lambda a, m: a.ref.tell(m), lambda a, m: a.after(0, m)])
async def test_an_actor_that_feeds_itself_does_not_hold_the_loop(again):
    def spin(actor):
        again(actor, spin)

    tree = Tree()
    async with tree.running(tree.child("a")) as [a]:
        a.tell(spin)
        await anyio.sleep(0)
        assert await a.ask(lambda _: 1) == 1


async def test_timers_fire_in_order_unless_cancelled():
    tree, done = Tree(), Promise()
    async with tree.running(tree.child("a")) as [a]:
        actor = await a.ask(itself)
        actor.after(1000, "never")
        actor.after(0, 1)
        actor.after(0, "cancelled").cancel()
        actor.after(0, 2)
        actor.after(0.002, done.resolve)
        await done
        assert tree.log == [1, 2]


async def test_a_watch_sees_through_restarts_and_fires_at_once_on_the_dead():
    tree = Tree()
    async with tree.running(tree.child("a"), tree.child("b")) as [a, b]:
        await a.ask(lambda actor: actor.watch(b))
        b.tell(boom)
        await b.ask("back")
        await b.stop()
        await a.ask(lambda actor: actor.watch(b))
        await settle()
        assert tree.log == ["-b", "+b", "back", "-b", Exited(b, None), Exited(b, None)]


async def test_what_an_instance_owns_ends_with_it():
    tree, kept = Tree(), Promise()
    async with tree.running(tree.child("a"), tree.child("b")) as [a, b]:
        old = await a.ask(itself)
        old.watch(b)
        old.after(1000, "timer")
        old.upon(kept, "kept")
        old.start_task(anyio.sleep_forever)
        a.tell(boom)
        assert await a.ask(lambda actor: actor.restarts) == 1
        old.after(1000, "late")
        old.start_task(anyio.sleep_forever)
        old.stop()
        with pytest.raises(ActorError, match="cannot spawn"):
            old.spawn(tree.child("late"))
        kept.resolve(None)
        await b.stop()
        await settle()
        assert (tree.story(), tree.system.pending_timers) == ("-a +a -b", 0)
        assert tree.system.snapshot() == Snapshot(
            "root", "Probe", "idle", 0, 0, 0, [Snapshot("a", "Probe", "idle", 0, 0, 1, [])]
        )


async def test_a_long_lived_actor_keeps_nothing_of_its_past_watchers():
    tree = Tree()
    async with tree.running(tree.child("a"), strategy="dynamic") as [a]:
        root = await tree.root.ask(itself)
        spec = tree.child("watcher", start=lambda actor: actor.watch(a))
        maker = weakref.ref(spec.make)
        await root.spawn(spec).stop()
        del spec
        gc.collect()
        assert maker() is None


async def test_a_delay_that_is_no_number_crashes_only_its_actor():
    tree = Tree()
    async with tree.running(tree.child("a")) as [a]:
        with pytest.raises(ActorDied, match="NaN"):
            await a.ask(lambda actor: actor.after(float("nan"), "never"))
        assert (await a.ask(itself)).restarts == 1
