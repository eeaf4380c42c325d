"""The errors that Callboard raises to its callers."""


class CallboardError(Exception):
    """Base of every error whose message is written for the user."""


class InvalidInput(CallboardError, ValueError):
    """An argument, setting or file is wrong. Nothing was stored."""


class NotFound(CallboardError, LookupError):
    """The agent, conversation or run does not exist in this workspace."""


class Overloaded(CallboardError):
    """A bounded queue is full. Nothing was stored, so the call can be repeated later."""


class Busy(CallboardError):
    """This needs a run of its own, and the agent has a live one in the conversation."""


class Unconfirmed(CallboardError):
    """An actor crashed during the call, which may or may not have taken effect."""


class StoreError(CallboardError):
    """The data directory cannot be opened, read or written."""


class RuntimeClosed(CallboardError):
    """The runtime has closed, or belongs to the process that this one was forked from."""


class IsolationError(CallboardError):
    """A worktree or a sandbox could not be set up."""
