"""What can go wrong between actors."""


class ActorError(Exception):
    """Base of the kernel's errors."""


class ActorDied(ActorError):
    """The actor ended before it answered. `__cause__` is what crashed it, if anything did."""


class AskTimeout(ActorError, TimeoutError):
    """No answer came in time. The message may still be handled."""


class MailboxFull(ActorError):
    """The mailbox is at its capacity, and the message was not queued."""


class Deadlock(ActorError):
    """A handler awaited its own actor, which cannot go on until that handler returns."""


class TooManyRestarts(ActorError):
    """A supervisor gave up on its children. `__cause__` is the last crash."""
