"""What can go wrong, and where.

A fault belongs to one of six families, each with its own kind of chance to strike: a message, a
moment, a commit, a model call, a tool call, or an event that a subscriber reads. To add a fault,
subclass its family, and give it to `Simulation(kinds=...)` or add it to `ALL`.
"""

from typing import Final

from callboard.testing.faults.base import After, Fault, Injected
from callboard.testing.faults.disk import (
    CommitFault,
    DiskFull,
    FailCommit,
    KillInCommit,
    SlowCommit,
)
from callboard.testing.faults.outsiders import SubscriberStalls, ToolFault, ToolHangs, ToolRaises
from callboard.testing.faults.process import ClockJump, Crash, CrashNow, Kill, MomentFault, Redeploy
from callboard.testing.faults.provider import (
    CutStream,
    Garbage,
    ModelFault,
    RateLimit,
    Rejected,
    ServerError,
    Silence,
    TooLong,
    Unauthorized,
)

__all__ = [
    "ALL",
    "After",
    "ClockJump",
    "CommitFault",
    "Crash",
    "CrashNow",
    "CutStream",
    "DiskFull",
    "FailCommit",
    "Fault",
    "Garbage",
    "Injected",
    "Kill",
    "KillInCommit",
    "ModelFault",
    "MomentFault",
    "RateLimit",
    "Redeploy",
    "Rejected",
    "ServerError",
    "Silence",
    "SlowCommit",
    "SubscriberStalls",
    "TooLong",
    "ToolFault",
    "ToolHangs",
    "ToolRaises",
    "Unauthorized",
]

ALL: Final[tuple[type[Fault], ...]] = (
    Crash,
    CrashNow,
    Kill,
    KillInCommit,
    Redeploy,
    ClockJump,
    FailCommit,
    SlowCommit,
    DiskFull,
    RateLimit,
    ServerError,
    Unauthorized,
    Rejected,
    TooLong,
    CutStream,
    Silence,
    Garbage,
    ToolRaises,
    ToolHangs,
    SubscriberStalls,
)
