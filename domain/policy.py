"""The guardrail engine: whether an action may go ahead, and why.

A command gets the strictest of these answers:

- that of its prefix rule: the longest match in the most specific scope that has one;
- that of each of its effects. The prefix rule answers for the effects that its own words show
  (`git push` shows gitPush, `git` does not), unless a more specific scope has a rule for the
  effect. A read-only mode's denials come before everything.

What is only known at run time gets the strictest answer that any value could get.
"""

import shlex
from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import Final, Literal, NamedTuple, get_args

from msgspec import Struct

from callboard.domain.action import Action
from callboard.domain.effects import Effect
from callboard.domain.programs import (
    SHELL_EFFECTS,
    Match,
    after_options,
    effects_of,
    program,
    starts_with,
)
from callboard.domain.rule import MAX_PREFIX_CHARS, Decision, Rule, amend
from callboard.domain.shell import Command, Unknown, commands_in
from callboard.domain.text import scrub

__all__ = ["Decision", "Finding", "Policy", "Rule", "Scope", "Verdict", "amend"]

Scope = Literal["mode", "conversation", "agent", "workspace", "default"]

PROMPTS_BY_DEFAULT: Final[frozenset[Effect]] = frozenset(
    [
        "fileDelete",
        "gitPush",
        "prCreate",
        "prPublish",
        "vendorSyncWrite",
        "fileWriteOutsideWorktree",
        "secretAccess",
    ]
)
_SCOPES: Final = get_args(Scope)
_STRICTNESS: Final = get_args(Decision).index
_VERBS: Final = {"allow": "is allowed", "prompt": "needs approval", "deny": "is denied"}
_SYSTEM_FOLDERS: Final = ("/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/bin")
_SHOWN_CHARS: Final = 120
_NO_SANDBOX: Final = (
    "because no sandbox works on this machine: install bubblewrap, "
    "or choose to go without one with `--sandbox off`"
)


class Finding(Struct, frozen=True):
    """One answer: for a command's prefix rule (`effect` is None), or for one effect."""

    decision: Decision
    reason: str
    scope: Scope
    rule: Rule | None = None
    effect: Effect | None = None
    command: str | None = None


class Verdict(Struct, frozen=True):
    """With `remedy` in the conversation's rules (see `amend`), a `prompt` becomes `allow`.

    The remedy is empty when the question is about something that is only known at run time.
    """

    decision: Decision
    reason: str
    findings: tuple[Finding, ...] = ()
    remedy: tuple[Rule, ...] = ()


_HARMLESS: Final = Verdict("allow", "The call has no effects.")


class _Prefix(NamedTuple):
    scope: Scope
    rule: Rule
    path: str
    name: str
    arguments: list[list[str]]
    shows: dict[Effect, Match]

    def match(self, command: Command, name: str) -> Match:
        if name != self.name:
            return "no"
        # A restriction holds for the program wherever it lives. Leave for `ls` is none for `./ls`.
        if self.rule.decision == "allow" and command.path != self.path:
            folder, _, file = command.path.rpartition("/")
            if file != self.path or folder not in _SYSTEM_FOLDERS:
                return "no"
        forms = (command.arguments, after_options(name, command.arguments))
        matches = [starts_with(form, self.arguments) for form in forms]
        return "yes" if "yes" in matches else "maybe" if "maybe" in matches else "no"


class Policy:
    """The rules of all scopes. `denied` are the effects that the read-only `mode` forbids."""

    __slots__ = ("_denied", "_effects", "_mode", "_prefixes", "_unsandboxed", "_verdicts")

    def __init__(
        self,
        *,
        mode: str = "chat",
        denied: frozenset[Effect] = frozenset(),
        conversation: Iterable[Rule] = (),
        agent: Iterable[Rule] = (),
        workspace: Iterable[Rule] = (),
        unsandboxed: bool = False,
    ) -> None:
        self._mode = mode
        self._denied = denied
        self._unsandboxed = unsandboxed
        self._effects: dict[Effect, tuple[Scope, Rule]] = {}
        self._prefixes: list[_Prefix] = []
        self._verdicts: dict[frozenset[Effect], Verdict] = {}
        if conversation or agent or workspace:
            self._add("conversation", conversation)
            self._add("agent", agent)
            self._add("workspace", workspace)

    def _add(self, scope: Scope, rules: Iterable[Rule]) -> None:
        prefixes = []
        for rule in sorted(rules, key=lambda rule: -_STRICTNESS(rule.decision)):
            if rule.effect is not None:
                self._effects.setdefault(rule.effect, (scope, rule))
            else:
                path, *rest = rule.words
                name = program(path)
                shows = effects_of(name, tuple(rest))
                prefixes.append(_Prefix(scope, rule, path, name, [[w] for w in rest], shows))
        self._prefixes += sorted(prefixes, key=lambda prefix: -len(prefix.arguments))

    def judge(self, action: Action) -> Verdict:
        if action.command is not None:
            return self._judge(action)
        if not action.effects:
            return _HARMLESS
        if (verdict := self._verdicts.get(action.effects)) is None:
            verdict = self._verdicts[action.effects] = self._judge(action)
        return verdict

    def _judge(self, action: Action) -> Verdict:
        commands = commands_in(action.command) if action.command else []
        effects = action.effects - {"processSpawn"} if commands else action.effects
        if action.command is not None and not commands:
            effects |= {"processSpawn"}  # `> file` runs no command, but it does start a shell.
        shell = action.command is not None
        answers: list[tuple[Finding, Rule | None]] = [
            (self._effect(effect, shell=shell), Rule("allow", effect)) for effect in sorted(effects)
        ]
        for command in commands:
            if isinstance(command, Unknown):
                answers += [(finding, None) for finding in self._unknown(command)]
            else:
                answers += self._command(command)
        findings = tuple(finding for finding, _ in answers)
        worst = max(findings, key=_weight)
        cures = [cure for finding, cure in answers if finding.decision == "prompt"]
        curable = worst.decision == "prompt" and None not in cures
        remedy = tuple(dict.fromkeys(filter(None, cures))) if curable else ()
        return Verdict(worst.decision, worst.reason, findings, remedy)

    def _command(self, command: Command) -> Iterator[tuple[Finding, Rule | None]]:
        """Each answer, with the rule that would turn it from `prompt` to `allow`."""
        name, shown = program(command.path), _shown(command.text)
        ruling: _Prefix | None = None
        for prefix in self._prefixes:
            match = prefix.match(command, name)
            if match == "yes":
                ruling = prefix
                break
            if match == "maybe" and prefix.rule.decision != "allow":
                subject = f"`{shown}` has words that are only known at run time, so it"
                yield _ruled(subject, prefix.scope, prefix.rule, None, shown), None
        if ruling is not None:
            finding = _ruled(f"`{shown}`", ruling.scope, ruling.rule, None, shown)
            yield finding, _leave_for(command) if finding.decision == "prompt" else None
        for effect, match in effects_of(name, command.arguments).items():
            covering = ruling if ruling and ruling.shows.get(effect) == "yes" else None
            subject = f"`{shown}` ({'' if match == 'yes' else 'possibly '}{effect})"
            finding = self._effect(effect, subject, shown, covering, shell=True)
            cure = _leave_for(command) if finding.decision == "prompt" else None
            if cure and effects_of(name, cure.words[1:]).get(effect) != "yes":
                cure = None
            yield finding, cure

    def _unknown(self, unknown: Unknown) -> Iterator[Finding]:
        shown = _shown(unknown.text)
        subject = f"`{shown}` could run anything ({unknown.cause}), so it"
        for prefix in self._prefixes:
            if prefix.rule.decision != "allow":
                yield _ruled(subject, prefix.scope, prefix.rule, None, shown)
        for effect in sorted(SHELL_EFFECTS):
            yield self._effect(effect, subject, shown, shell=True)

    def _effect(
        self,
        effect: Effect,
        subject: str = "This call",
        command: str | None = None,
        prefix: _Prefix | None = None,
        *,
        shell: bool,
    ) -> Finding:
        if effect in self._denied:
            reason = f"{subject} is denied, because the {self._mode} mode forbids {effect}."
            return Finding("deny", reason, "mode", None, effect, command)
        found = self._effects.get(effect)
        if prefix and (not found or _SCOPES.index(prefix.scope) <= _SCOPES.index(found[0])):
            found = prefix.scope, prefix.rule
        if found:
            return _ruled(subject, *found, effect, command)
        if effect == "processSpawn" and shell and self._unsandboxed:
            reason = f"{subject} needs approval by default, {_NO_SANDBOX}."
            return Finding("prompt", reason, "default", None, effect, command)
        decision: Decision = "prompt" if effect in PROMPTS_BY_DEFAULT else "allow"
        reason = f"{subject} {_VERBS[decision]} under the default rule for {effect}."
        return Finding(decision, reason, "default", None, effect, command)


def _ruled(
    subject: str, scope: Scope, rule: Rule, effect: Effect | None, command: str | None
) -> Finding:
    reason = f'{subject} {_VERBS[rule.decision]} under the {scope}\'s rule "{_shown(str(rule))}".'
    return Finding(rule.decision, reason, scope, rule, effect, command)


def _weight(finding: Finding) -> tuple[int, bool, bool]:
    """Of equally strict answers, the reason names a rule that someone wrote, or the sandbox."""
    sandbox = _NO_SANDBOX in finding.reason
    return _STRICTNESS(finding.decision), sandbox, finding.scope != "default"


def _leave_for(command: Command) -> Rule | None:
    known = takewhile(lambda word: word is not None, command.arguments)
    prefix = scrub(shlex.join([command.path, *map(str, known)]))
    return Rule("allow", command=prefix) if len(prefix) <= MAX_PREFIX_CHARS else None


def _shown(text: str) -> str:
    """One short line that cannot move a terminal's cursor."""
    text = text if len(text) <= _SHOWN_CHARS else f"{text[:_SHOWN_CHARS]}..."
    return text if text.isprintable() else repr(text)[1:-1]
