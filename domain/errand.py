"""What ties a run to the work that woke it, and that work to whoever began it."""

from msgspec import Struct

from callboard.domain.modes import Mode


class Cause(Struct, frozen=True, omit_defaults=True):
    """Shared by all that follows from one act of a person or a program.

    `root` names that act. `pipelines` are those that have run between it and here.
    """

    root: str
    pipelines: tuple[str, ...] = ()


class Errand(Struct, frozen=True, omit_defaults=True):
    """One wake. The run that it starts carries it, as do that run's recoveries and subagents.

    They keep to `mode` whatever the conversation's is. Their cost goes to the pipeline's `step`.
    `checks` is the id of the run that they review.
    """

    id: str
    cause: Cause
    mode: Mode | None = None
    step: str | None = None
    checks: str | None = None
