"""What a call to one of a program's own tools would do, in the guardrails' terms."""

import os
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Final

from callboard.domain.action import Action
from callboard.domain.effects import Effect
from callboard.isolation.workplace import Paths

# A command that is only known at run time gets the strictest answer that any command could get.
_UNKNOWN_COMMAND: Final = '"$unnamed_command"'


def running(command: object) -> Action:
    if isinstance(command, list) and all(isinstance(word, str) for word in command):
        command = shlex.join(command)
    known = command if isinstance(command, str) and command else _UNKNOWN_COMMAND
    return Action(frozenset({"processSpawn"}), known)


def writing(paths: Paths, files: Iterable[str], *also: Effect) -> Action:
    effects: set[Effect] = {"workspaceMutation", *also}
    for file in files:
        plain = "\0" not in file and not file.startswith("~")
        if not (plain and Path(os.path.realpath(paths.cwd / file)).is_relative_to(paths.root)):
            effects.add("fileWriteOutsideWorktree")
    return Action(frozenset(effects))


FETCHING: Final = Action(frozenset({"networkEgress"}))
