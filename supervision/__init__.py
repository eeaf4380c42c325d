"""The actor kernel. It knows nothing of agents, and runs on trio and on asyncio."""

from callboard.supervision.actor import Actor, Supervisor
from callboard.supervision.bridge import Threaded
from callboard.supervision.errors import (
    ActorDied,
    ActorError,
    AskTimeout,
    Deadlock,
    MailboxFull,
    TooManyRestarts,
)
from callboard.supervision.executor import Executor, Hosted, InlineExecutor, ThreadExecutor
from callboard.supervision.mailbox import Ref
from callboard.supervision.messages import Ask, DeadLetter, Exited, Snapshot
from callboard.supervision.parking import Parking
from callboard.supervision.policy import Backoff, Child, Supervision
from callboard.supervision.promise import Promise
from callboard.supervision.source import Source
from callboard.supervision.system import System, log_crash
from callboard.supervision.timers import Timer

__all__ = [
    "Actor",
    "ActorDied",
    "ActorError",
    "Ask",
    "AskTimeout",
    "Backoff",
    "Child",
    "DeadLetter",
    "Deadlock",
    "Executor",
    "Exited",
    "Hosted",
    "InlineExecutor",
    "MailboxFull",
    "Parking",
    "Promise",
    "Ref",
    "Snapshot",
    "Source",
    "Supervision",
    "Supervisor",
    "System",
    "ThreadExecutor",
    "Threaded",
    "Timer",
    "TooManyRestarts",
    "log_crash",
]
