"""What an outside agent's own session has been told of its thread."""

from itertools import takewhile

from msgspec.structs import replace

from callboard.domain import prompt
from callboard.domain.history import UserMessage
from callboard.harness.compaction import told
from callboard.store.journal import Journal
from callboard.store.keys import digest
from callboard.store.rows import Session


class OutsideSession:
    """The thread is the record. A session that is lost is rebuilt from it, in plain text."""

    def __init__(self, journal: Journal, program: str) -> None:
        self._journal = journal
        self._program = program
        self._instructions = b""

    @property
    def stored(self) -> Session | None:
        session = self._journal.head.session
        return session if session is not None and session.program == self._program else None

    def use(self, session_id: str | None) -> None:
        if session_id is None:
            self._journal.move_head(session=None)
        else:
            session = self.stored or Session(self._program, session_id)
            self._journal.move_head(session=replace(session, id=session_id))

    def brief(self, instructions: str, varying: str) -> UserMessage:
        """`instructions` are left out if the session has had the same."""
        journal, session = self._journal, self.stored or Session(self._program, "")
        self._instructions = digest(instructions)
        history = journal.history
        news = history[max(len(history) - (journal.length - session.through), 0) :]
        asking = list(takewhile(lambda item: isinstance(item, UserMessage), reversed(news)))
        return UserMessage(
            ("" if session.instructions == self._instructions else instructions)
            + varying
            + prompt.section("conversation", *map(told, news)),
            tuple(
                attachment
                for item in reversed(asking)
                if isinstance(item, UserMessage)
                for attachment in item.attachments
            ),
        )

    def caught_up(self) -> None:
        """The program has acted, so it has had its brief, and it knows what it did."""
        if (session := self.stored) is not None:
            session = replace(session, through=self._journal.length)
            self._journal.move_head(session=replace(session, instructions=self._instructions))
