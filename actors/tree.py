"""The whole tree. What is below `conversations` comes and goes with the work.

root
├── writer
├── reactions
│   ├── budget
│   ├── goals
│   ├── indexer
│   ├── tickets
│   ├── pipelines
│   ├── orchestrations
│   ├── checker
│   ├── triggers
│   ├── follow-ups
│   ├── steps
│   ├── usher
│   └── subscribers
│       └── (name)
├── mcp
│   └── (workspace id):(server):(digest of its settings)
└── conversations
    └── (conversation id)
        ├── steering:(agent)
        └── (run id)
            ├── detector
            ├── run
            ├── watchdog
            └── (run id)    a subagent: the same subtree again
"""

import math
from functools import partial
from typing import Any, Final

from callboard.actors.budget import BudgetKeeper
from callboard.actors.checker import Checker
from callboard.actors.conversation import TIRELESS
from callboard.actors.conversations import Conversations
from callboard.actors.followups import FollowUps
from callboard.actors.goals import GoalSupervisor
from callboard.actors.indexer import Indexer
from callboard.actors.mcp_servers import McpServers
from callboard.actors.orchestrations import Orchestrations
from callboard.actors.pipelines import PipelineKeeper
from callboard.actors.stage import Stage
from callboard.actors.steps import StepRunner
from callboard.actors.subscribers import Subscribers
from callboard.actors.tickets import TicketKeeper
from callboard.actors.triggers import Triggers
from callboard.actors.usher import Usher
from callboard.store.writer import Writer
from callboard.supervision import Actor, Backoff, Child, Supervision, Supervisor

REACTIONS: Final = (
    BudgetKeeper,
    GoalSupervisor,
    Indexer,
    TicketKeeper,
    PipelineKeeper,
    Orchestrations,
    Checker,
    Triggers,
)
# These act on what the reactions and the callers have stored.
RUNNERS: Final = (FollowUps, StepRunner, Usher, Subscribers)


class Root(Actor[Any]):
    """A failed commit restarts everything after the writer. If they keep failing, the tree ends."""

    supervision = Supervision("rest_for_one", 6, within_s=30, backoff=Backoff(0.05, 2))

    def __init__(self, stage: Stage) -> None:
        self._stage = stage

    def started(self) -> None:
        stage = self._stage
        reactions = [Child(kind.name, partial(kind, stage)) for kind in (*REACTIONS, *RUNNERS)]
        # A commit cannot be cancelled, and no second writer may start while one is under way.
        self.spawn(Child("writer", partial(Writer, stage.store), grace_s=math.inf))
        self.spawn(Child("reactions", partial(Supervisor, reactions, TIRELESS)))
        stage.mcp = self.spawn(Child("mcp", partial(McpServers, stage)))
        stage.conversations = self.spawn(Child("conversations", partial(Conversations, stage)))
