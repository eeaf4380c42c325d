"""The `callboard` command."""

from importlib import import_module
from typing import Any, Final

import click

# `commands/NAME.py` defines `command`, and is imported only when that is invoked.
COMMANDS: Final = {
    "run": "Give a coding agent a task, and watch and steer it.",
    "chat": "Talk to agents: steer, pause, take over, approve.",
    "tail": "Watch a conversation from a second terminal.",
    "steer": "Send a line to an agent that is working on a server.",
    "stop": "Stop a conversation's runs.",
    "runs": "List runs, newest first.",
    "show": "Print a run's log, transcript and run tree.",
    "resume": "Finish the runs that a crash or a shutdown left open.",
    "store": "Check, back up, export, prune and compact a data directory.",
    "serve": "Serve the runtime over HTTP, with a web console.",
    "worker": "Hold shards of a cluster on NATS JetStream.",
    "retry": "Send the message that woke a run again.",
    "approvals": "List the questions that wait for a person.",
    "approve": "Answer such a question, and let its run go on.",
    "diff": "Print what was changed in a conversation's worktrees.",
    "export-branch": "Put those changes on a branch of your own checkout.",
    "delete": "Erase a conversation and its worktrees.",
    "tickets": "List, create, assign and cancel tickets.",
    "pipelines": "Start pipelines, and see and cancel their runs.",
    "follow-ups": "Schedule messages that wake an agent later.",
    "proposals": "Approve an orchestration or a plan.",
    "work": "Do the work that is owed, and fire follow-ups.",
    "checks": "List the checkers' reviews.",
    "budget": "Print each agent's spend, cap and incidents.",
    "presence": "Print what each agent is doing.",
    "dead-letters": "List the events that subscribers gave up on.",
    "prompt": "Print what an agent would be sent, section by section.",
    "policy": "Explain what the guardrails would decide.",
    "trust": "Review a callboard.toml, and let it take effect.",
    "key": "Store or remove a model provider's API key.",
    "doctor": "Check the sandbox, worktrees, credentials and store.",
    "demo": "Watch a scripted agent get steered, nudged, killed and recovered.",
    "bench": "Measure throughput and latency on this machine.",
    "simulate": "Run agents under random faults, and check that nothing is lost.",
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = import_module(f"{__name__}.commands.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        from callboard.cli.failures import flushed_output, one_line_failures

        with one_line_failures(), flushed_output():
            return super().invoke(ctx)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="callboard")
def main() -> None:
    """Run LLM agents that survive crashes."""
