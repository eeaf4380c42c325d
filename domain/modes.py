"""The four modes. A profile is the only source of its mode's tools, rights and prompt."""

from typing import Final, Literal

from msgspec import Struct

from callboard.domain.effects import Effect
from callboard.domain.errors import InvalidInput

Mode = Literal["chat", "plan", "review", "orchestrate"]

_CHANGES: Final = frozenset[Effect](
    {
        "fileDelete",
        "fileWriteOutsideWorktree",
        "gitCommit",
        "gitPush",
        "packageInstall",
        "prCreate",
        "prPublish",
        "vendorSyncWrite",
        "workspaceMutation",
    }
)


class ModeProfile(Struct, frozen=True, kw_only=True):
    """`tool` is the mode's own, and can never be denied. If `required`, the run must call it.

    The prose here names no tool, since a run may lack any of them.
    """

    name: Mode
    read_only: bool = True
    tool: str | None = None
    required: bool = False
    silence_limit_s: float
    contract: str
    procedure: tuple[str, ...]

    @property
    def denied(self) -> frozenset[Effect]:
        return _CHANGES if self.read_only else frozenset()

    def offers(self, read_only: bool, effects: frozenset[Effect], sandboxed: bool) -> bool:
        """Whether a run in this mode gets one of the agent's tools."""
        if not self.read_only:
            return True
        if effects & _CHANGES or ("processSpawn" in effects and not sandboxed):
            return False
        return read_only or bool(effects)  # With none declared, its effects could be any.


MODES: Final[dict[Mode, ModeProfile]] = {
    profile.name: profile
    for profile in (
        ModeProfile(
            name="chat",
            read_only=False,
            silence_limit_s=15 * 60,
            contract="Do what the latest messages ask, and go on until it is done.",
            procedure=(
                "Establish the facts before you act.",
                "Check your work where you can.",
                "End with a reply that says truthfully what is done and what is not.",
            ),
        ),
        ModeProfile(
            name="plan",
            tool="submit_plan",
            required=True,
            silence_limit_s=10 * 60,
            contract="Work out how to do what is asked. Do not do it.",
            procedure=(
                "Study what exists.",
                "Break the work into small steps that can be checked, with their dependencies.",
                "Say what is uncertain.",
            ),
        ),
        ModeProfile(
            name="review",
            tool="add_finding",
            silence_limit_s=10 * 60,
            contract="Judge the work that you are shown. Do not mend it.",
            procedure=(
                "Understand what the work is meant to do.",
                "Look for faults, and confirm each before you report it.",
                "End with your verdict. To have no objection is a valid outcome.",
            ),
        ),
        ModeProfile(
            name="orchestrate",
            tool="propose_orchestration",
            required=True,
            silence_limit_s=15 * 60,
            contract="Propose how a team should reach the goal. Only a person can approve it.",
            procedure=(
                "Study what exists.",
                "Choose the roles, and divide the work among them as a tree of tickets.",
                "Estimate the budget.",
            ),
        ),
    )
}


def check_mode(mode: str) -> None:
    if mode not in MODES:
        raise InvalidInput(f"There is no mode {mode!r:.40}. Use one of {', '.join(MODES)}.")
