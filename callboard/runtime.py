"""Opening and closing a runtime."""

import math
import os
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, Self

import anyio

from callboard.actors.conversation import Recover
from callboard.actors.oversight import AfterTool, Approver, BeforeTool, Oversight
from callboard.actors.promises import all_of
from callboard.actors.reaction import Mark
from callboard.actors.roster import Roster
from callboard.actors.run import WindDown
from callboard.actors.stage import Stage
from callboard.actors.steps import StepRunner
from callboard.actors.telemetry import instruments
from callboard.actors.tree import REACTIONS, Root
from callboard.collector import few_full_collections
from callboard.domain.agent import DEFAULT_WORKSPACE, Agent, check_rules
from callboard.domain.budget import BudgetPolicy
from callboard.domain.errors import (
    CallboardError,
    InvalidInput,
    RuntimeClosed,
    StoreError,
)
from callboard.domain.limits import Limits, check_list, check_range, check_type
from callboard.domain.model import Model
from callboard.domain.pipeline import Pipeline
from callboard.domain.policy import Rule
from callboard.domain.published import DomainEvent
from callboard.domain.telemetry import Telemetry
from callboard.feed import Feed
from callboard.harness.models import Models
from callboard.holds import Held
from callboard.isolation.logs import masked_logs
from callboard.isolation.site import IsolationSettings, Site
from callboard.link import Link
from callboard.machine import Machine
from callboard.store.catalog import workspace_names
from callboard.store.feeds import OutboxFeed
from callboard.store.journal import Ticker
from callboard.store.keys import OUTBOX
from callboard.store.store import Store
from callboard.supervision import ActorError, Child, Promise, Snapshot, log_crash
from callboard.work.settling import all_settled, heard
from callboard.work.subscriptions import Subscriptions
from callboard.workspace import Workspace

if TYPE_CHECKING:
    from callboard.harness.recall import Embedder

CLOSING_TRIES: Final = 8
# After the tools' grace time, for actors to stop and reactions to hear.
CLOSING_MARGIN_S: Final = 15


class Runtime(Workspace, Subscriptions):
    """The running tree. It is also the workspace called `default`."""

    def __init__(self, link: Link, name: str = DEFAULT_WORKSPACE, **_: object) -> None:
        if isinstance(link, str | os.PathLike):
            raise InvalidInput("A runtime is opened with: async with Runtime.open(data, ...)")
        super().__init__(link, name)

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        data: str | os.PathLike[str],
        *,
        agents: Iterable[Agent] = (),
        tools: Iterable[Callable[..., Any]] = (),
        models: Iterable[Model] = (),
        pipelines: Iterable[Pipeline] = (),
        budget_policies: Iterable[BudgetPolicy] = (),
        deps: Any = None,
        rules: Sequence[Rule] = (),
        approver: Approver | None = None,
        before_tool: BeforeTool | None = None,
        after_tool: AfterTool | None = None,
        recall: bool | str | os.PathLike[str] = False,
        telemetry: bool | Telemetry = False,
        limits: Limits | None = None,
        isolation: IsolationSettings | None = None,
        env: Mapping[str, str] | None = None,
        wait: float | bool = False,
        recover: bool = True,
        machine: Machine | None = None,
    ) -> AsyncIterator[Self]:
        """Take the data directory, and recover what a crash or the last close left.

        `tools` and `models` are those that stored agents may name. `env` is laid over the process
        environment. `wait` is how many seconds to wait for another runtime to close, or True for
        no limit. With `recover` off, a conversation is recovered only once it is used.
        `recall` turns on recall by meaning, with the default embedding model or the one named.
        """
        agents = check_list("agents", agents)
        check_type("limits", limits, Limits, optional=True)
        check_type("isolation", isolation, IsolationSettings, optional=True)
        check_range("wait", wait, 0, math.inf)
        roster = Roster(agents, tools, models)
        oversight = Oversight(check_rules(rules), approver, before_tool, after_tool)
        embedder = _embedder(recall) if recall else None
        machine, limits = machine or Machine(), limits or Limits()
        path = Path(os.path.abspath(os.path.expanduser(data)))  # noqa: ASYNC240
        environment = {**os.environ, **(env or {})}
        async with AsyncExitStack() as stack:
            wait_s = math.inf if wait is True else wait
            disk = await stack.enter_async_context(machine.disk(path, wait_s))
            store = stack.enter_context(closing(Store(disk)))
            system = machine.system(_log_crash)
            site = Site(
                path,
                env=environment,
                caller_env=dict(env or {}),
                blocking=partial(system.executor.run, pool="runtime"),
                now=system.source.now,
                settings=isolation or IsolationSettings(),
            )
            site.files_mark = machine.files_mark
            stack.enter_context(masked_logs(site.redact))
            await stack.enter_async_context(site)
            providers = Models(
                environment,
                site.credentials,
                idle_timeout_s=limits.model_idle_timeout_s,
                max_concurrent_requests=limits.max_concurrent_requests,
            )
            stack.push_async_callback(_shielded, providers.aclose)
            stage = Stage(
                system,
                store,
                Ticker(system),
                roster,
                providers,
                site,
                limits,
                deps,
                oversight,
                embedder,
                None if recover else set(),
            )
            stage.telemetry = instruments(telemetry, site.redact)
            stage.office.declare(pipelines, budget_policies)
            for agent in agents:
                stage.check_policy(agent)
            recovering = stack.enter_context(ExitStack())
            recovering.enter_context(few_full_collections())
            tree = system.running(Child("root", partial(Root, stage)))
            await stack.enter_async_context(tree)
            system.ended.on_settled(partial(_tree_ended, store))
            await store.settled()  # The runs that were lost are now closed, and have successors.
            system.defer(recovering.close)  # Behind the steps that launch them.
            runtime = cls(Link(stage), DEFAULT_WORKSPACE)
            stack.push_async_callback(_shielded, runtime._wind_down)
            yield runtime

    def workspace(self, name: str) -> Workspace:
        return Workspace(self._link, name)

    async def workspaces(self) -> list[str]:
        """The names of the workspaces that have ever stored something."""
        return workspace_names(self._stage.store)

    def published(self, after: int = 0) -> Feed[DomainEvent]:
        """The domain events of all workspaces with a `seq` above `after`. It never ends."""
        check_range("after", after, 0, 2**47)
        return Feed(OutboxFeed(self._stage.store, after))

    async def idle(self) -> Held:
        """Recover every conversation, and wait until no run is open but those that cannot start.

        It waits for what is owed too: wakes, pipeline steps, subscribers, and follow-ups that are
        due. Return the runs that cannot start, each with what holds it: a missing agent, tool or
        key, a takeover or a pause.
        """
        await self._link.ask(Recover())
        return await all_settled(self._stage)

    async def describe(self) -> str:
        """The start-up line: the sandbox and the worktree backend."""
        return await self._stage.site.blocking(self._stage.site.describe)

    async def tree(self) -> Snapshot:
        """The live supervision tree, with mailbox depths and restarts."""
        return self._stage.system.snapshot()

    async def _wind_down(self) -> None:
        stage = self._stage
        stage.closing = True
        grace_ends = anyio.current_time() + stage.limits.shutdown_grace_s
        # If the store has failed, the next open recovers the runs as it would after a crash.
        with suppress(CallboardError):
            for _ in range(CLOSING_TRIES):
                with anyio.move_on_after(stage.limits.shutdown_grace_s + CLOSING_MARGIN_S):
                    await self._finish_work(grace_ends)
                    return
                if stage.store.settled().settled:
                    return  # Only a slow disk is a reason to wait longer.

    async def _finish_work(self, grace_ends: float) -> None:
        stage = self._stage
        await self._link.ask(WindDown())
        with anyio.CancelScope(deadline=grace_ends):
            await self._link.ask(WindDown(), stage.reactions[StepRunner.name])
        await stage.store.settled()
        while await heard(stage) < stage.store.last_number(OUTBOX):
            pass
        # So that what the next open declares does not react to what this one has seen.
        marks = [stage.reactions[kind.name].call(Mark()) for kind in REACTIONS]
        with suppress(ActorError):
            await all_of(marks)
        await stage.store.settled()


def _embedder(recall: bool | str | os.PathLike[str]) -> "Embedder":
    from callboard.harness.recall import Embedder

    return Embedder() if isinstance(recall, bool) else Embedder(recall)


async def _shielded(function: Callable[[], Any]) -> None:
    with anyio.CancelScope(shield=True):
        await function()


def _log_crash(path: str, error: BaseException) -> None:
    # One failed commit crashes every actor that waited for it. The writer speaks for them all.
    if not isinstance(error, StoreError | RuntimeClosed) or path == "root/writer":
        log_crash(path, error)


def _tree_ended(store: Store, ended: Promise[None]) -> None:
    cause = ended.error
    while cause is not None and not isinstance(cause, StoreError) and cause.__cause__:
        cause = cause.__cause__
    if cause is None:
        store.close()
    elif isinstance(cause, StoreError):
        store.close(StoreError(f"The runtime has stopped. {cause}"))
    else:
        store.close(RuntimeClosed(f"The runtime has stopped after repeated crashes: {cause!r}"))
