"""Runtimes whose agent is another program: a real one, or a stand-in that does as it is told."""

import json
import os
import shlex
import sys
from contextlib import asynccontextmanager
from inspect import signature
from pathlib import Path

from callboard import Agent, Runtime, maintenance
from callboard.isolation.settings import IsolationSettings
from tests.support import Planted, Stagehand

STAND_IN = shlex.join([sys.executable, str(Path(__file__).with_name("stand_in.py"))])
INSTALLED = Path(__file__).parents[2] / ".agents-under-test" / "node_modules" / ".bin"
# No test may find a key, or a provider, in the environment that it was started in.
NO_KEYS = dict.fromkeys(
    (name for name in os.environ if name.startswith(("ANTHROPIC_", "OPENAI_", "CLAUDE_"))), ""
)


@asynccontextmanager
async def open_outside(host, provider=None, **options):
    """The agent is called `coder`. A crash of an actor, or a fault in the store, fails the test."""
    known = signature(Runtime.open).parameters.keys() - {"tools", "rules"}
    ours = {name: options.pop(name) for name in list(options) if name in known}
    agent = Agent(**{"name": "coder", "adapter": "acp", "command": STAND_IN} | options)
    env = NO_KEYS | host.env | (provider.env if provider else {}) | ours.pop("env", {})
    ours.setdefault("isolation", IsolationSettings(sandbox=host.sandbox))
    machine = Stagehand(virtual=False)
    async with Runtime.open(host.data, agents=[agent], env=env, machine=machine, **ours) as runtime:
        yield runtime
    for _, error in machine.crashes:
        if not isinstance(error, Planted):
            raise error
    assert not maintenance.verify(host.data).flaws


def do(*steps):
    """A message for the stand-in. Each step is the name of one of its methods, with arguments."""
    return "DO " + json.dumps([[step] if isinstance(step, str) else step for step in steps])


def of_type(events, kind):
    return [each for each in events if each.type == kind and not getattr(each, "partial", False)]
