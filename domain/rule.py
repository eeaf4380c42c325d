"""One guardrail: a decision for an effect, or for the commands that start with some words."""

import re
import shlex
from collections.abc import Iterable
from typing import Final, Literal, get_args

from msgspec import Struct

from callboard.domain.effects import Effect
from callboard.domain.errors import InvalidInput
from callboard.domain.text import scrub

Decision = Literal["allow", "prompt", "deny"]

MAX_PREFIX_CHARS: Final = 2_000
_QUOTED: Final = re.compile(r"""\\.|'[^']*'|"(?:[^"\\]|\\.)*\"""", re.DOTALL)


class Rule(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """`Rule("deny", effect="gitPush")` or `Rule("allow", command="rm -rf build")`."""

    decision: Decision
    effect: Effect | None = None
    command: str | None = None

    def __post_init__(self) -> None:
        _check_choice("decision", self.decision, get_args(Decision))
        if (self.effect is None) == (self.command is None):
            raise InvalidInput("A rule takes exactly one of `effect` and `command`.")
        if self.command is None:
            _check_choice("effect", self.effect, get_args(Effect))
        else:
            _check_prefix(self.command)

    @property
    def words(self) -> tuple[str, ...]:
        return tuple(shlex.split(self.command or ""))

    def __str__(self) -> str:
        return f"{self.decision} {self.effect or f'`{self.command}`'}"


def amend(rules: Iterable[Rule], additions: Iterable[Rule]) -> tuple[Rule, ...]:
    """Add rules to a scope. Each replaces the rules there for the same effect or prefix."""
    new = {(rule.effect, rule.words): rule for rule in additions}
    return (*(rule for rule in rules if (rule.effect, rule.words) not in new), *new.values())


def _check_choice(what: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InvalidInput(f"A rule's {what} is one of {', '.join(choices)}, not {value!r:.60}.")


def _check_prefix(command: object) -> None:
    if not isinstance(command, str) or not command.strip() or scrub(command) != command:
        raise InvalidInput(f"A rule's command is text such as 'git push', not {command!a:.60}.")
    if len(command) > MAX_PREFIX_CHARS:
        raise InvalidInput(f"A rule's command has at most {MAX_PREFIX_CHARS:,} characters.")
    try:
        shlex.split(command)
    except ValueError as error:
        raise InvalidInput(f"The rule's command {command!r} cannot be read: {error}.") from error
    # Such a rule would never match, and a `deny` that never matches goes unnoticed.
    if special := re.search(r"[*?|&;<>$`]", _QUOTED.sub("", command)):
        raise InvalidInput(
            f"The rule's command {command!r} has {special[0]!r}. Give the first words of one "
            "command, with no pattern or operator; quote the character if it is meant as text."
        )
