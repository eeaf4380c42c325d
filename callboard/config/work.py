"""The `[pipelines.NAME]` sections of a configuration file."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from callboard.domain.agent import DEFAULT_WORKSPACE
from callboard.domain.errors import InvalidInput
from callboard.domain.pipeline import Pipeline, Step, StepTerms, Trigger
from callboard.domain.repo import Repo


class StepEntry(StepTerms, frozen=True, kw_only=True):
    """`function` is written `module:attribute`."""

    function: str | None = None


class PipelineEntry(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """`repos` names some of the file's own."""

    name: str
    steps: tuple[StepEntry, ...]
    triggers: tuple[Trigger, ...] = ()
    repos: tuple[str, ...] = ()
    budget_cents: float = 0
    workspace: str = DEFAULT_WORKSPACE


def pipeline_of(
    entry: PipelineEntry, repos: tuple[Repo, ...], load: Callable[[str], Any]
) -> Pipeline:
    known = {repo.name: repo for repo in repos}
    for name in entry.repos:
        if name not in known:
            raise InvalidInput(f"The file declares no repo {name!r:.80}.")
    steps = []
    for step in entry.steps:
        code: dict[str, Any] = {"function": load(step.function) if step.function else None}
        steps.append(Step(**asdict(step) | code))
    made: dict[str, Any] = {"steps": steps, "repos": [known[name] for name in entry.repos]}
    return Pipeline(**asdict(entry) | made)
