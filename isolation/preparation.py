"""Getting a conversation's directory ready for a run."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from callboard.domain.errors import IsolationError
from callboard.domain.repo import Repo
from callboard.domain.text import clip
from callboard.isolation.disk import Folders
from callboard.isolation.environment import identity_of
from callboard.isolation.launcher import Launcher
from callboard.isolation.shell import run_shell
from callboard.isolation.worktrees.provision import Provisioning
from callboard.isolation.worktrees.record import Record, load_record
from callboard.isolation.worktrees.source import find_upstream

if TYPE_CHECKING:
    from callboard.isolation.site import Site


async def prepare_repos(
    site: "Site", launcher: Launcher, folders: Folders, repos: tuple[Repo, ...]
) -> list[str]:
    """Make the worktrees that are missing, then run each setup that has not yet succeeded."""
    reviewing = any(repo.pr for repo in repos)
    async with site.provisioning:
        records = [await _worktree(site, launcher, folders, repo, reviewing) for repo in repos]
    for repo, record in zip(repos, records, strict=True):
        if repo.setup and repo.setup != record.setup:
            await _set_up(site, launcher, folders, repo, record)
    return [line for record in records for line in record.lines]


async def _worktree(
    site: "Site", launcher: Launcher, folders: Folders, repo: Repo, reviewing: bool
) -> Record:
    name = str(repo.name)
    if upstream := await find_upstream(repo, site.env, site.secrets):
        launcher.upstreams[name] = upstream
    record = await site.blocking(lambda: load_record(folders, name))
    if record is None:
        return await Provisioning(site, folders, repo, upstream).run(
            launcher.broker, identity_of(launcher.env), reviewing=reviewing
        )
    if record.source != repo.path:
        raise IsolationError(
            f"This conversation's worktree {name} is of {record.source}, not of {repo.path}."
        )
    return record


async def _set_up(
    site: "Site", launcher: Launcher, folders: Folders, repo: Repo, record: Record
) -> None:
    # Setting up runs the worktree's own scripts, which a pull request's author has written.
    if repo.pr and not site.sandboxed and site.settings.sandbox != "off":
        raise IsolationError(
            f"The setup of {record.name} would run a pull request's code with no sandbox. "
            'Install one, or choose sandbox = "off".'
        )
    done = await run_shell(
        site,
        launcher,
        str(repo.setup),
        cwd=folders.root / record.name,
        read_only=False,
        timeout_s=repo.setup_timeout_s,
    )
    if done.exit_code != 0:
        how = "timed out" if done.timed_out else f"exited with {done.exit_code}"
        raise IsolationError(f"The setup of {record.name} {how}:\n{clip(done.output, 3000)}")
    await site.blocking(lambda: replace(record, setup=repo.setup).save(folders))
