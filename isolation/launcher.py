"""The one way that a run's children start: environment, sandbox and gateway."""

import os
import secrets
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup

from callboard.domain.effects import Effect
from callboard.domain.errors import IsolationError
from callboard.isolation import environment
from callboard.isolation.assignment import Assignment
from callboard.isolation.broker import Broker
from callboard.isolation.child import Child
from callboard.isolation.disk import Folders
from callboard.isolation.gateway.egress import Egress
from callboard.isolation.gateway.git_route import GitRoute
from callboard.isolation.gateway.server import Gateway, Route
from callboard.isolation.git import REMOTE_SCHEME, config_variables
from callboard.isolation.redaction import RUN_TOKEN_PREFIX
from callboard.isolation.sandbox.bubblewrap import bridge_port
from callboard.isolation.sandbox.view import Sandbox, View
from callboard.isolation.strays import MARK_VARIABLE, sweep
from callboard.isolation.tasks import task_group

if TYPE_CHECKING:
    from callboard.isolation.site import Site

_MAX_VIOLATIONS = 100


class Launcher:
    """Of one run. Its gateway listens only while a child lives, and takes only this run's token."""

    def __init__(self, site: "Site", assignment: Assignment, folders: Folders) -> None:
        self._site = site
        self._assignment = assignment
        self._folders = folders
        self.token = RUN_TOKEN_PREFIX + secrets.token_hex(24)
        self.broker = Broker(site, owner=assignment.owner)
        self.upstreams: dict[str, str] = {}
        self.env = environment.for_run(
            site.inherited_env, assignment, folders, site.settings.agent_email_domain
        )
        self._ports = tuple({port: None for repo in assignment.repos for port in repo.ports})
        self._live: set[Child] = set()
        self._marks: list[str] = []
        self._violations = 0
        self._closed = False
        self._asking = 0
        self._asking_since = self._asked_for_s = 0.0

    def clock(self) -> float:
        """Seconds that stand still while a question waits for its answer."""
        return (self._asking_since if self._asking else anyio.current_time()) - self._asked_for_s

    async def _ask(self, effect: Effect, detail: str) -> str | None:
        if not self._asking:
            self._asking_since = anyio.current_time()
        self._asking += 1
        try:
            return await self._assignment.ask(effect, self._site.redact(detail))
        finally:
            self._asking -= 1
            if not self._asking:
                self._asked_for_s += anyio.current_time() - self._asking_since

    def report_violation(self, what: str) -> None:
        self._violations += 1
        if self._assignment.violation and self._violations <= _MAX_VIOLATIONS:
            self._assignment.violation(self._site.redact(what)[:500])

    def report_denials(self, output: str) -> None:
        """What the OS denies shows only in what a child prints."""
        if sandbox := self._site.sandbox:
            for line in dict.fromkeys(filter(sandbox.denial.search, output.splitlines())):
                self.report_violation(line)

    @asynccontextmanager
    async def launch(
        self,
        argv: Sequence[str],
        *,
        cwd: Path,
        read_only: bool,
        interactive: bool = False,
        env: Mapping[str, str] = {},
        readable: Sequence[Path] = (),
        routes: Mapping[str, Route] = {},
    ) -> AsyncIterator[Child]:
        """Run `argv` for as long as the block lasts."""
        site, sandbox = self._site, self._site.sandbox
        async with task_group() as tasks, AsyncExitStack() as stack:
            stack.callback(tasks.cancel_scope.cancel)
            variables, gateway = self._variables(sandbox), None
            if sandbox or self.upstreams or routes:
                gateway = await self._open_gateway(sandbox, routes, tasks)
                port = gateway if isinstance(gateway, int) else bridge_port(self._ports)
                variables |= self._gateway_variables(port, proxy=sandbox is not None)
            if routes:  # Not the token: other users can read a command line.
                url = {"CALLBOARD_GATEWAY_URL": variables["CALLBOARD_GATEWAY_URL"]}
                argv = [environment.expand(word, url) for word in argv]
            variables |= {name: environment.expand(text, variables) for name, text in env.items()}
            loose = not (sandbox and sandbox.own_processes)
            if loose:
                variables[MARK_VARIABLE] = mark = site.strays.new_mark()
                self._marks.append(mark)

            def settle() -> tuple[Sequence[str], Mapping[str, str], Path | str]:
                start = cwd if cwd.is_dir() else self._folders.root  # The agent may remove it.
                if sandbox is None:
                    return argv, variables, start
                view = self._view(start, read_only, readable, gateway)
                return *sandbox.wrap(argv, variables, view), "/" if not loose else start

            command, final_env, start = await site.blocking(settle)
            if self._closed:
                raise IsolationError("The run has ended.")
            child = Child(command, env=final_env, cwd=start, interactive=interactive)
            self._live.add(child)
            stack.callback(self._live.discard, child)
            await stack.enter_async_context(child)
            if loose:
                site.strays.started(child.pid)
                stack.push_async_callback(self._round_up, child, mark)
            yield child

    async def _round_up(self, child: Child, mark: str) -> None:
        """A command that is cut short loses its whole tree now; others' daemons go with the run."""
        try:
            if child.exit_code is None:
                with anyio.CancelScope(shield=True):
                    await self._site.blocking(lambda: sweep(mark))
        finally:
            self._site.strays.ended(child.pid)

    async def aclose(self) -> None:
        self._closed = True
        marks, self._marks = self._marks, []
        with anyio.CancelScope(shield=True):
            if marks:
                await self._site.blocking(lambda: sweep(*marks))
            for child in self._live:
                child.kill()
            await self.broker.aclose()

    def _variables(self, sandbox: Sandbox | None) -> dict[str, str]:
        if sandbox and sandbox.shows_worktree_at_source:
            return dict(self.env)
        # A virtual environment inside the source would test, and install into, the user's checkout.
        sources = [repo.path for repo in self._assignment.repos]
        kept = [
            entry
            for entry in self.env["PATH"].split(os.pathsep)
            if Path(entry).is_relative_to(self._folders.top)
            or not any(map(Path(entry).is_relative_to, sources))
        ]
        return self.env | {"PATH": os.pathsep.join(kept)}

    def _view(
        self, cwd: Path, read_only: bool, readable: Sequence[Path], gateway: Path | int | None
    ) -> View:
        folders, repos = self._folders, self._assignment.repos
        mirrors = [folders.mirror(repo.path) / "objects" for repo in repos]
        return View(
            host=self._site.host_view,
            root=folders.root,
            cwd=cwd,
            home=folders.home,
            tmp=folders.tmp,
            state=folders.state,
            read_only=read_only,
            readable=(*readable, *mirrors, *(Path(m) for repo in repos for m in repo.mounts)),
            sources={Path(repo.path): folders.root / str(repo.name) for repo in repos},
            gateway=gateway,
            ports=self._ports,
        )

    async def _open_gateway(
        self, sandbox: Sandbox | None, routes: Mapping[str, Route], tasks: TaskGroup
    ) -> Path | int:
        site = self._site
        egress = Egress(
            self._ask,
            self.report_violation,
            private_hosts=site.settings.private_hosts,
            host_ports=self._ports,
            host_env=site.env,
        )
        git = GitRoute(site, self.upstreams, self.broker, self._ask)
        gateway = Gateway(self.token, {"git": git, **routes}, egress if sandbox else None)
        path = None
        if sandbox and sandbox.own_network:
            path = self._folders.state / f".{secrets.token_hex(6)}.sock"
        address: Path | int = await tasks.start(gateway.serve, path)
        return address

    def _gateway_variables(self, port: int, *, proxy: bool) -> dict[str, str]:
        url = f"http://127.0.0.1:{port}"
        env = {"CALLBOARD_GATEWAY_URL": url, "CALLBOARD_GATEWAY_TOKEN": self.token}
        if self.upstreams:
            env |= config_variables(
                {
                    f"url.{url}/git/.insteadOf": REMOTE_SCHEME,
                    f"http.{url}/.extraHeader": f"Authorization: Bearer {self.token}",
                    f"http.{url}/.proxy": "",
                }
            )
        if proxy:
            through = f"http://run:{self.token}@127.0.0.1:{port}"
            for name in environment.PROXY_VARIABLES:
                env[name] = "localhost,127.0.0.1,::1" if name.lower() == "no_proxy" else through
        return env
