"""What the harness needs from the actors around a run."""

from collections.abc import Mapping
from random import Random
from typing import Protocol

from callboard.domain.dispatch import Ending
from callboard.domain.limits import Limits
from callboard.domain.model import Request
from callboard.harness.context import Context
from callboard.harness.deliverable import Deliverable
from callboard.harness.models import ResolvedModel
from callboard.harness.tool import Tool
from callboard.store.journal import Journal


class Seat(Protocol):
    """The harness sets `in_tools` while calls run. `winding_down` tells it to start no more."""

    journal: Journal
    model: ResolvedModel
    tools: Mapping[str, Tool[..., object]]
    deliverable: Deliverable | None
    limits: Limits
    random: Random
    in_tools: bool
    winding_down: bool

    def request(self) -> Request:
        """The next model call."""

    def context(self, place: int) -> Context:
        """For the call at this place in the latest turn."""

    def redact(self, text: str) -> str:
        """Take out every credential that the runtime holds."""

    async def steer(self) -> None:
        """A turn boundary: move nudges and waiting messages into the history."""

    def may_continue(self) -> Ending | None:
        """Why there must not be another model call, if there must not."""

    async def may_finish(self) -> bool:
        """False if a message has arrived that this run must still answer."""
