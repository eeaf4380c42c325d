"""The closed set of effects that a tool can declare."""

from typing import Literal

Effect = Literal[
    "fileDelete",
    "gitPush",
    "prCreate",
    "prPublish",
    "vendorSyncWrite",
    "fileWriteOutsideWorktree",
    "secretAccess",
    "gitCommit",
    "networkEgress",
    "packageInstall",
    "processSpawn",
    "workspaceMutation",
]
