"""What an outside agent's adapter calls back into."""

import os
import shlex
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path
from typing import Any, Final

import anyio

from callboard.actors.lost_files import tell_of_lost_files
from callboard.actors.outside_calls import OutsideCalls
from callboard.actors.outside_session import OutsideSession
from callboard.actors.requests import Amended
from callboard.actors.seat import Place, RunSeat
from callboard.actors.steering import unheard
from callboard.adapters import acp, claude_code
from callboard.adapters.actions import running
from callboard.adapters.catalog import installation, locate
from callboard.adapters.mcp_server import McpServer
from callboard.adapters.model_route import ModelRoute
from callboard.adapters.program import Exited, Log, Program
from callboard.adapters.recorder import Recorder
from callboard.adapters.seat import GATEWAY_TOKEN, GATEWAY_URL
from callboard.domain.dispatch import NOT_RUN, SET_ASIDE, SHUT_DOWN, Ending
from callboard.domain.errors import InvalidInput, IsolationError
from callboard.domain.events import ToolResult, Usage
from callboard.domain.history import UserMessage
from callboard.domain.model import ModelError
from callboard.domain.thread import open_calls
from callboard.harness.loop import failure
from callboard.harness.providers.base import HttpModel
from callboard.harness.turn import explain
from callboard.isolation.gateway.server import Route
from callboard.isolation.workplace import Paths

WORK: Final = {"claude-code": claude_code.work, "acp": acp.work}
GO_ON: Final = "[Your work was cut short. Check what is done, and go on from there.]"
CANNOT_EXECUTE: Final = (126, 127)


class OutsideSeat(RunSeat):
    """A run that another program does, from one brief to one reply. It cannot be steered."""

    paths: Paths

    def __init__(self, place: Place) -> None:
        super().__init__(place)
        agent, model = self.dispatch.role.agent, self.model.model
        self.recorder = Recorder(self.journal, self.redact, self._on_change, self._on_output)
        self.meter = self.recorder.meter
        self._calls = OutsideCalls(self)
        self.vet = self._calls.vet
        self._session = OutsideSession(self.journal, f"{agent.adapter} {agent.command or ''}")
        self._route: ModelRoute | None = None
        self.vendor: str | None = None
        self.model_name: tuple[str, str] | None = None
        if isinstance(model, HttpModel):
            retries = self.limits.model_retries
            self._route = ModelRoute(model, agent.price, self, agent.workspace, retries)
            self.vendor = model.vendor
            self.model_name = (model.vendor, model.model) if agent.model else None
        self._argv: list[str] = []
        self._stable = self._varying = ""
        self._before_pid = ExitStack()
        self._working = anyio.CancelScope()
        self._cut_short: Ending | ModelError | None = None

    @property
    def silence_ends_run(self) -> bool:
        return True

    def call_id(self, place: int) -> str:
        return f"{self.journal.run_id}-{place}"

    def running_call(self, call_id: str) -> str | None:
        return call_id if call_id in self.recorder.running else None

    def asker(self, place: int) -> str:
        """A recovery gives the call a new id, but has used up as many answers before it."""
        return f"{self.dispatch.record.chain_id}-{self.journal.head.answers}"

    async def work(self) -> Ending:
        with self._before_pid:
            self._before_pid.enter_context(self.journal.waiting(blocked=False))
            await self._catch_up()
            return await super().work()

    async def perform(self) -> Ending:
        if (bound := SET_ASIDE if self.dispatch.gate else self.may_continue()) is not None:
            return bound
        await self._get_ready()
        try:
            with self._working:
                await WORK[self.dispatch.role.agent.adapter](self)
                reply = self.recorder.finish()
                return self.kit.ending(reply, self.journal.head.handed)
        except ModelError as error:
            self._cut_short = self._cut_short or (self._route and self._route.failure) or error
        except Exited as exited:
            self._cut_short = self._cut_short or self._lost(exited)
        finally:
            self.recorder.close()
        assert self._cut_short is not None
        if isinstance(self._cut_short, Ending):
            return self._cut_short
        if self._cut_short.kind == "rejected":
            self._session.use(None)  # It holds what the provider will not take.
        return failure(self, self.journal, self._cut_short)

    # For the adapter

    @property
    def session_id(self) -> str | None:
        return session.id if (session := self._session.stored) else None

    def use_session(self, session_id: str | None) -> None:
        if session_id is None:
            self.recorder.notice("session", "The session is lost. A new one is told the history.")
        self._session.use(session_id)

    def brief(self, *, with_instructions: bool) -> UserMessage:
        return self._session.brief(self._stable if with_instructions else "", self._varying)

    async def instructions_file(self) -> Path:
        path = self.host.workplace.state_file(f"{self.journal.thread_id}.instructions")
        try:
            await self.stage.site.blocking(lambda: path.write_bytes(self._stable.encode()))
        except OSError as error:
            raise IsolationError(f"Could not write {path}: {error}") from error
        return path

    @asynccontextmanager
    async def start(
        self,
        arguments: Sequence[str],
        env: Mapping[str, str],
        routes: Mapping[str, Route] = {},
        readable: Sequence[Path] = (),
    ) -> AsyncIterator[Program]:
        site, workplace = self.stage.site, self.host.workplace
        routes = {**routes, "mcp": McpServer(self.kit, self._calls.serve)}
        if self._route is not None:
            routes["model"], vendor = self._route, str(self.vendor).upper()
            url = f"{GATEWAY_URL}/model{'/v1' if self.vendor == 'openai' else ''}"
            env = {**env, f"{vendor}_BASE_URL": url, f"{vendor}_API_KEY": GATEWAY_TOKEN}
        log = Log(workplace.state_file(f"{self.journal.run_id}.log"), site)
        await log.write([os.fsencode(shlex.join(self._argv))])
        log.tail = ""
        readable = [*readable, *await site.blocking(lambda: installation(self._argv))]
        argv = [*self._argv, *arguments]
        async with workplace.spawn(argv, env=env, readable=readable, routes=routes) as child:
            self._show_in_log(pid=child.pid, log_path=str(log.path))
            self._before_pid.close()
            async with Program(child, log, self.journal.heard_from).attended() as program:
                yield program

    # For the gateway

    def may_call(self, model: str | None) -> bool:
        self.recorder.count_usage()
        if model is not None and self.dispatch.record.log.model is None:
            self._show_in_log(model=model)
        if (bound := self.may_continue()) is not None:
            self.give_up(bound)
        return self._cut_short is None

    def give_up(self, error: Ending | ModelError) -> None:
        self._cut_short = self._cut_short or error
        self._working.cancel()

    async def _catch_up(self) -> None:
        """Hear the messages that came before the launch. Later ones have a run of their own."""
        journal, record = self.journal, self.dispatch.record
        await self.ledger.written
        calls, answered = open_calls(journal.history)
        for call in calls[answered:]:
            journal.append(ToolResult(call.id, NOT_RUN, is_error=True))
        if record.log.wake_reason == "recovery" and journal.head.heard_seq >= record.message_seq:
            journal.note("resume", GO_ON)
        if self.may_have_moved:
            await tell_of_lost_files(self)
        if waiting := self.dispatch.waiting():
            found = unheard(journal.shelf, record.log.agent, journal.head.heard_seq, waiting[0])
            self._hear([message for message in found if message.seq <= waiting[-1]])

    async def _get_ready(self) -> None:
        site = self.stage.site
        try:
            self._argv = locate(self.dispatch.role.agent, site.env)
        except InvalidInput as error:
            raise IsolationError(str(error)) from error
        self.paths = await self.host.workplace.paths()
        if site.settings.sandbox != "off" and not site.sandboxed:
            asker = f"{self.dispatch.record.chain_id}-start"
            if (why_not := await self.guard.permit(running(self._argv), asker, None)) is not None:
                raise IsolationError(why_not)
        self._stable, self._varying = await self._sections()

    def _on_change(self) -> None:
        self._session.caught_up()
        self.in_tools = bool(self.recorder.running)
        if not self.in_tools:
            self.guard.calls_ended()
        if self._route is not None and self._route.used:
            return  # The gateway keeps the bounds, at the next model call.
        if not self.journal.progress.unpriced:
            self.meter(Usage())  # The program pays by some other way, at a cost that nobody sees.
        bound = self.may_continue()
        if bound is not None and not (bound is SHUT_DOWN and self.in_tools):
            self.give_up(bound)

    def _on_output(self, text: str) -> None:
        self.host.workplace.report_denials(text)

    def _lost(self, exited: Exited) -> Ending:
        why = explain(self, exited)
        if exited.spoke or exited.code > max(CANNOT_EXECUTE):
            return Ending("crash", why, "processLost", str(exited.code))
        started = exited.code not in CANNOT_EXECUTE
        return Ending(
            "error", why, "unknown" if started else "sandboxInfrastructure", str(exited.code)
        )

    def _show_in_log(self, **changes: Any) -> None:
        self._amend_log(**changes)
        self.conversation.tell(Amended(self.dispatch))
