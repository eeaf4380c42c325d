"""What well-known programs do: the effects that they have, and the commands that they start."""

import re
from collections.abc import Iterator, Sequence
from typing import Final, Literal, NamedTuple

from callboard.domain.effects import Effect
from callboard.domain.shell_syntax import ASSIGNMENT, Words

Match = Literal["yes", "maybe", "no"]

# "a|b c" stands for "a c" and "b c". Options between the words do not matter.
_EFFECTS: Final[dict[Effect, str]] = {
    "fileDelete": "rm|rmdir|unlink|shred|trash|rimraf, git clean|rm, git worktree remove",
    "gitPush": "git push|send-pack, git subtree|lfs push, gh repo sync",
    "gitCommit": "git commit|commit-tree|merge|rebase|cherry-pick|revert|am|pull",
    "prCreate": "gh pr create|new, glab mr create|new",
    "prPublish": "gh pr merge|ready|review|comment|edit|close|reopen, "
    "glab mr merge|approve|note|update|close|reopen",
    "vendorSyncWrite": "gh|glab issue|release|repo|gist|label "
    "create|new|edit|comment|close|reopen|delete|upload, gh secret|variable set|delete, "
    "gh workflow run, npm|pnpm|yarn|uv|poetry|cargo publish, twine upload, gem|docker|podman push",
    "secretAccess": "gh auth token, git credential, secret-tool lookup, "
    "security find-generic-password|find-internet-password, vault read, vault kv get, op read, "
    "aws secretsmanager get-secret-value, gcloud auth print-access-token",
    "packageInstall": "pip|pipx|apt|apt-get|dnf|yum|brew|cargo|gem|go|conda|mamba|micromamba "
    "install, npm|pnpm|yarn|bun install|i|ci|add|update, uv|poetry|apk|cargo add, uv sync, "
    "uv pip|tool install|sync, poetry|bundle install, go get, npx|uvx|bunx",
    "networkEgress": "curl|wget|ssh|scp|sftp|rsync|nc|ncat|telnet|ftp|gh|glab, "
    "git clone|fetch|pull|push|ls-remote, apt|apt-get update, pip download, docker|podman pull",
}
_PATTERNS: Final[dict[str, list[tuple[Effect, list[list[str]]]]]] = {}
for _effect, _patterns in _EFFECTS.items():
    for _pattern in _patterns.split(", "):
        _names, *_rest = (choices.split("|") for choices in _pattern.split())
        for _name in _names:
            _PATTERNS.setdefault(_name, []).append((_effect, _rest))
SHELL_EFFECTS: Final[frozenset[Effect]] = frozenset([*_EFFECTS, "processSpawn"])

# The options that take the next word as their value.
_VALUED: Final = {
    name: options.split()
    for names, options in {
        "git": "-C -c --git-dir --work-tree --namespace --config-env --attr-source",
        "gh glab": "-R --repo",
        "npm pnpm yarn": "-C -w -F --prefix --workspace --filter --cwd --dir --registry",
        "pip": "--python --proxy --cache-dir --log --timeout",
        "apt apt-get": "-o -c -t",
        "uv": "-p --python --directory --project --with --extra --group --package --env-file",
        "poetry": "-C -P --directory --project",
        "docker podman": "-H -c --host --context --config",
        "kubectl": "-n --namespace --context --kubeconfig",
        "env": "-u -C -a --unset --chdir --argv0",
        "sudo doas": "-u -g -C -D -p -R -r -t -T -U --user --group --chdir --prompt",
        "xargs": "-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs",
        "timeout": "-k -s --kill-after --signal",
        "nice ionice": "-n -c --adjustment --class",
        "stdbuf": "-i -o -e",
        "time": "-f -o --format --output",
        "exec": "-a",
        "watch": "-n --interval",
        "flock": "-w -E --timeout",
        "strace": "-e -o -p -s",
        "npx uvx bunx": "-p --package --from --with --python",
        "python": "-W -X",
    }.items()
    for name in names.split()
}
# Programs that run their arguments, and how many operands come before those. The grammar takes
# the keywords that follow `time` and `coproc` for programs, so they are here too.
_WRAPPERS: Final = {"timeout": 1, "flock": 1, "chroot": 1, "taskset": 1} | dict.fromkeys(
    re.split(
        " ",
        "env sudo doas xargs nohup command builtin exec nice ionice stdbuf setsid time busybox "
        "strace npx uvx bunx coproc { ! if then elif else while until do",
    ),
    0,
)
_RUNNERS: Final = {
    **dict.fromkeys(["uv", "poetry", "pipenv", "pdm"], "run"),
    **dict.fromkeys(["npm", "pnpm", "yarn", "bundle"], "exec"),
}
_SHELLS: Final = ("sh", "bash", "dash", "zsh", "ksh", "ash", "fish", "su")
_VERSIONED: Final = re.compile(r"(python|pip)[\d.]*")
_DELETING: Final = {"find": ("-delete",), "rsync": ("--del", "--remove-source-files")}
_GH_API_WRITE: Final = re.compile(r"-[XfF]|--(method|field|raw-field|input)")


class Script(NamedTuple):
    """Shell text that a command runs; None if that is only known at run time."""

    text: str | None


def program(path: str) -> str:
    """`/usr/bin/Python3.12` is `python`. Some file systems ignore letter case."""
    name = path.rpartition("/")[2].lower()
    return versioned[1] if (versioned := _VERSIONED.fullmatch(name)) else name


def starts_with(words: Words, prefix: Sequence[Sequence[str]]) -> Match:
    """Each item of the prefix lists the choices for one word."""
    for position, choices in enumerate(prefix):
        if position == len(words):
            return "no"
        if words[position] is None:
            return "maybe"
        if words[position] not in choices:
            return "no"
    return "yes"


def after_options(name: str, arguments: Words) -> Words:
    """The arguments from the first operand on: `push -f` for `git -C x push -f`."""
    valued = _VALUED.get(name, ())
    position = 0
    while position < len(arguments) and (word := arguments[position]) and word[0] == "-":
        position += 1
        if word == "--":
            break
        if name == "git" and word == "-c" and position < len(arguments):
            setting = arguments[position]
            if setting is not None and setting.lower().startswith("alias."):
                return (None,)
        # In a cluster such as -Eu, the first letter that takes a value takes the rest as that.
        letters = [] if word.startswith("--") else [f"-{letter}" in valued for letter in word[1:]]
        position += word in valued or (letters[-1:] == [True] and sum(letters) == 1)
    return arguments[position:]


def effects_of(name: str, arguments: Words) -> dict[Effect, Match]:
    """An effect is "maybe" when it hangs on a word that is only known at run time."""
    effects: dict[Effect, Match] = {"processSpawn": "yes"}
    if patterns := _PATTERNS.get(name):
        first = after_options(name, arguments)
        operands = first[:1] + after_options(name, first[1:])
        for effect, pattern in patterns:
            if (match := starts_with(operands, pattern)) != "no" and effects.get(effect) != "yes":
                effects[effect] = match
    known = [word for word in arguments if word]
    if name in _DELETING and any(word.startswith(_DELETING[name]) for word in known):
        effects["fileDelete"] = "yes"
    elif name == "gh" and "api" in known[:1] and any(map(_GH_API_WRITE.match, known)):
        effects["vendorSyncWrite"] = "yes"
    if "packageInstall" in effects:
        effects.setdefault("networkEgress", effects["packageInstall"])
    return effects


def started_by(name: str, arguments: Words, stdin: str | None) -> Iterator[Words | Script]:
    """The commands and scripts that this command runs in its turn."""
    if name in _SHELLS:
        yield from _shell(arguments, stdin)
    elif name in _WRAPPERS:
        yield from _wrapped(name, arguments)
    elif name == "find":
        yield from _find(arguments)
    elif name in ("eval", "watch"):
        yield _joined(after_options(name, arguments))
    elif name == "trap":
        yield from map(Script, after_options(name, arguments)[:-1][:1])
    elif name == "alias":
        yield from (Script(word and word.partition("=")[2]) for word in arguments)
    elif name in ("source", ".") and arguments and (arguments[0] or "").startswith("/dev/"):
        yield Script(stdin)
    elif name == "python" and "-m" in arguments:
        position = arguments.index("-m")
        if not after_options(name, arguments[:position]):
            yield arguments[position + 1 :]
    elif name in _RUNNERS or name == "git":
        rest = after_options(name, arguments)
        if name in _RUNNERS and rest[:1] == (_RUNNERS[name],):
            yield after_options(name, rest[1:])
        elif rest[:2] == ("bisect", "run"):
            yield rest[2:]
        elif rest[:2] == ("submodule", "foreach"):
            yield _joined(after_options(name, rest[2:]))


def _joined(words: Words) -> Script:
    return Script(None if None in words else " ".join(filter(None, words)))


def _shell(arguments: Words, stdin: str | None) -> Iterator[Script]:
    if arguments in (("--version",), ("--help",)):
        return
    letters, position = "", 0
    while position < len(arguments) and (word := arguments[position]) and word[0] in "-+":
        letters += "" if word.startswith("--") else word
        position += 1 + (word in ("--rcfile", "--init-file") or word[-1] in "oO")
    operands = arguments[position:]
    if "c" in letters:
        yield from map(Script, operands[:1])
    elif "s" in letters or not operands or (operands[0] or "").startswith("/dev/"):
        yield Script(stdin)
    elif operands[0] is None and len(operands) > 1:
        yield Script(None)  # The first word may turn out to be -c.
    elif operands[1:2] == ("-c",):
        yield from map(Script, operands[2:3])  # su USER -c SCRIPT


def _wrapped(name: str, arguments: Words) -> Iterator[Words | Script]:
    rest = after_options(name, arguments)
    options = [word or "" for word in arguments[: len(arguments) - len(rest)]]
    if name == "command" and {"-v", "-V"}.intersection(options):
        return
    if name == "env" and any(re.match(r"-[iv]*S|--split", option) for option in options):
        yield Script(None)
        return
    rest = rest[_WRAPPERS[name] :]
    assignments = 0
    while assignments < len(rest) and ASSIGNMENT.match(rest[assignments] or ""):
        assignments += 1
    rest = rest[assignments:]
    if not rest:
        if None in arguments:
            yield Script(None)
    elif rest[0] == "-c":
        yield _joined(rest[1:2])  # flock FILE -c SCRIPT
    elif name == "xargs":
        marks = re.findall(r"(?:^| )-I ?(\S+)", " ".join(options)) or ["{}"]
        yield (*(None if word in marks else word for word in rest), None)
    else:
        yield rest


def _find(arguments: Words) -> Iterator[Words]:
    words = iter(arguments)
    for word in words:
        if word in ("-exec", "-execdir", "-ok", "-okdir"):
            command: list[str | None] = []
            for part in words:
                if part == ";" or (part == "+" and command[-1:] == [None]):
                    break
                command.append(None if part == "{}" else part)
            yield tuple(command)
