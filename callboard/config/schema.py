"""What `callboard.toml` can hold.

A new section is a field of `Sections`, named as the argument of `Runtime.open` that takes it. If it
is a tuple of structs that have a `name`, it is written `[section.NAME]`. List its paths in `PATHS`.
It needs the user's trust unless `trust.HARMLESS` lists its keys.
"""

from typing import Final

from msgspec import Struct

from callboard.config.work import PipelineEntry
from callboard.domain.agent import Profile
from callboard.domain.budget import BudgetPolicy
from callboard.domain.limits import Limits
from callboard.domain.repo import Repo
from callboard.domain.rule import Rule
from callboard.isolation.settings import IsolationSettings

FILE_NAME: Final = "callboard.toml"

# The keys that hold a path, or a list of them. `*` stands for any entry of a section.
PATHS: Final = (
    "agents.*.skills",
    "repos.*.path",
    "isolation.mounts",
    "isolation.github_app.private_key_path",
)


class AgentEntry(Profile, frozen=True, kw_only=True):
    """An agent whose code is only named. Each of `tools` is built in, or `module:attribute`."""

    model: str | None = None
    fallback_model: str | None = None
    tools: tuple[str, ...] = ()
    output: str | None = None


class Sections(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """`model` is for the agents that name none."""

    model: str | None = None
    agents: tuple[AgentEntry, ...] = ()
    repos: tuple[Repo, ...] = ()
    rules: tuple[Rule, ...] = ()
    pipelines: tuple[PipelineEntry, ...] = ()
    budget_policies: tuple[BudgetPolicy, ...] = ()
    limits: Limits | None = None
    isolation: IsolationSettings | None = None
    recall: bool | str | None = None
    telemetry: bool | None = None
