"""`callboard run`."""

import secrets
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import click

from callboard.cli import coder, options
from callboard.domain.agent import workspace_id
from callboard.domain.conversation import draft
from callboard.domain.cost import Price
from callboard.domain.errors import InvalidInput
from callboard.domain.limits import MAX_MESSAGE_CHARS, check_name

if TYPE_CHECKING:
    from callboard.cli.console import Console
    from callboard.runtime import Runtime


@click.command("run")
@click.argument("prompt")
@coder.model_option
@click.option(
    "--repo", "repos", multiple=True, metavar="PATH", help="A git checkout to work on a copy of."
)
@click.option("--conversation", metavar="NAME", help="Go on with this conversation, or start it.")
@click.option(
    "--attach",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="An image or a PDF to send with the prompt.",
)
@coder.max_cost_option
@coder.price_option
@options.sandbox_option
@options.data_option
@options.json_option
def command(
    prompt: str,
    model: str,
    repos: tuple[str, ...],
    conversation: str | None,
    attach: tuple[Path, ...],
    max_cost: float | None,
    price: Price | None,
    sandbox: Literal["auto", "off"],
    data: Path,
    as_json: bool,
) -> None:
    """Give a coding agent a task. With - as PROMPT, read it from stdin.

    A line that you type meanwhile steers the agent, and Ctrl-C stops it. The exit code is 0 only
    if the run delivered. --repo and --attach can be repeated.
    """
    from callboard.cli.opening import perform, start_up_line
    from callboard.harness.models import check_model_name
    from callboard.isolation.disk import Folders
    from callboard.isolation.repos import check_repos
    from callboard.isolation.settings import IsolationSettings

    if prompt == "-":
        stdin = click.open_file("-", encoding="utf-8-sig", errors="replace")
        prompt = stdin.read(MAX_MESSAGE_CHARS + 1)
    name = f"run-{secrets.token_hex(4)}" if conversation is None else conversation
    # What can be refused without the store is refused before anything is created.
    check_name("conversation's name", name)
    check_model_name(model)
    checkouts = check_repos(repos)
    message = draft(prompt, None, None, None, [coder.attachment(each) for each in attach], None)
    agent = coder.coder(name, model, price, max_cost)

    async def job(runtime: "Runtime", console: "Console") -> bool:
        await runtime.put_agent(agent)
        chat = await runtime.conversation(name, agent=agent.name, repos=checkouts)
        try:
            run = await chat.send(message.text, attachments=message.attachments)
        except InvalidInput as error:
            if "price=" in str(error):
                raise InvalidInput(f"No price is known for {model}. Add --price IN,OUT.") from error
            raise
        await console.say(await start_up_line(runtime))
        await console.say(f"Conversation {name}. Type a line to steer; Ctrl-C stops.")
        log = await console.attend(runtime, chat, run)
        root = Folders(data, str(workspace_id(chat.workspace)), chat.id).root
        if root.exists():
            await console.say(f"The agent's files are in {root}")
        await console.say(f"To see it again: {options.command_line('show', data, log.id)}")
        return log.delivered

    sys.exit(perform(job, data, as_json=as_json, isolation=IsolationSettings(sandbox=sandbox)))
