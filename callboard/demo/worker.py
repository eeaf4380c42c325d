"""The process that gets killed: `python -m callboard.demo.worker DATA [REPO]`.

With a repo it starts the task, as `callboard run --json` would. Without, it resumes.
"""

import os
import sys
from functools import partial
from pathlib import Path

from callboard import Agent, IsolationSettings, Runtime, coding_tools
from callboard.cli.console import Console
from callboard.cli.opening import perform
from callboard.cli.reading import Mark
from callboard.cli.resuming import left_open, resume
from callboard.demo.script import TASK, scripted
from callboard.isolation.sandbox.probe import probe
from callboard.testing import FunctionModel


async def _start(repo: str, runtime: Runtime, console: Console) -> bool:
    chat = await runtime.conversation("demo", repos=[repo])
    await chat.send(TASK)
    return await console.attend(runtime, chat, Mark())


def main(data: str, repo: str | None = None) -> int:
    agent = Agent(name="coder", model=FunctionModel(scripted, "scripted"), tools=coding_tools)
    # The script's commands are known, so they may run on a machine that has no sandbox.
    confined = probe(os.environ, IsolationSettings()).sandbox is not None
    isolation = IsolationSettings(sandbox="auto" if confined else "off")
    job = partial(resume, left_open(Path(data))) if repo is None else partial(_start, repo)
    return perform(job, Path(data), as_json=True, agents=[agent], isolation=isolation)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
