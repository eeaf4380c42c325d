"""Looking things up by name or id, through the indexes."""

from collections.abc import Iterator

from msgspec.structs import replace

from callboard.domain.agent import StoredAgent
from callboard.domain.approval import Approval
from callboard.domain.budget import Spend
from callboard.domain.conversation import ConversationInfo
from callboard.domain.errors import InvalidInput, NotFound
from callboard.domain.policy import Rule
from callboard.domain.published import DomainEvent
from callboard.domain.runlog import AgentRunLog
from callboard.store import keys, rows
from callboard.store.keys import WorkspaceKeys, digest
from callboard.store.shelf import Shelf
from callboard.store.store import Store


class Catalog:
    """One workspace's part of the store. Nothing of another can be reached from here."""

    __slots__ = ("keys", "name", "store")

    def __init__(self, store: Store, name: str) -> None:
        self.store = store
        self.name = name
        self.keys = WorkspaceKeys(name)

    def shelf(self, conversation_id: str) -> Shelf:
        return Shelf(self.store, self.keys, conversation_id)

    def named(self, name: str) -> Shelf | None:
        found = self.store.get(self.keys.names + digest(name), rows.TEXT)
        return None if found is None else self.shelf(found)

    def conversations(self, before: str | None = None) -> Iterator[ConversationInfo]:
        """Newest first."""
        found = self.store.scan(self.keys.conversations, stop=page_end(before), reverse=True)
        return (rows.CONVERSATION.decode(value) for _, value in found)

    def shelf_of_run(self, run_id: str) -> Shelf:
        raw = raw_id(run_id)
        found = None if raw is None else self.store.get(self.keys.runs + raw, rows.TEXT)
        if found is None:
            raise NotFound(f"There is no run {run_id!r:.60} in workspace {self.name!r}.")
        return self.shelf(found)

    def logs(self, agent: str | None = None, before: str | None = None) -> Iterator[AgentRunLog]:
        """Newest first."""
        index = self.keys.runs if agent is None else self.keys.runs_of(agent)
        for key, value in self.store.scan(index, stop=page_end(before), reverse=True):
            shelf = self.shelf(rows.TEXT.decode(value))
            # Its conversation may have been deleted since the page was read.
            if record := self.store.get(shelf.keys.runs + key[-16:], rows.RUN):
                yield shelf.log(record)

    def agent(self, name: str) -> StoredAgent | None:
        return self.store.get(self.keys.agents + digest(name), rows.AGENT)

    def agents(self) -> list[StoredAgent]:
        return [rows.AGENT.decode(value) for _, value in self.store.scan(self.keys.agents)]

    def rules(self) -> tuple[Rule, ...]:
        return self.store.get(self.keys.rules, rows.RULES) or ()

    def approvals(self) -> Iterator[Approval]:
        """Those that wait for an answer."""
        for key, _ in self.store.scan(self.keys.approvals):
            if (found := self.approval(key[len(self.keys.approvals) :])) is not None:
                yield found[1]

    def approval(self, id_digest: bytes) -> tuple[Shelf, Approval] | None:
        conversation_id = self.store.get(self.keys.approvals + id_digest, rows.TEXT)
        if conversation_id is None:
            return None
        shelf = self.shelf(conversation_id)
        approval = self.store.get(shelf.keys.approvals + id_digest, rows.APPROVAL)
        return None if approval is None else (shelf, approval)

    def spend(self, agent: str, month: str) -> Spend:
        return self.store.get(self.keys.spend(agent, month), rows.SPEND) or Spend()


def workspace_names(store: Store) -> list[str]:
    return sorted(rows.TEXT.decode(value) for _, value in store.scan(keys.WORKSPACES))


def open_runs(store: Store) -> Iterator[tuple[Shelf, str]]:
    """The shelf and id of every run, in any workspace, that is not closed."""
    return _marked(store, keys.OPEN_RUNS)


def active_goals(store: Store) -> Iterator[tuple[Shelf, str]]:
    return _marked(store, keys.ACTIVE_GOALS)


def _marked(store: Store, index: bytes) -> Iterator[tuple[Shelf, str]]:
    for key, value in store.scan(index):
        workspace = WorkspaceKeys(rows.TEXT.decode(value))
        yield Shelf(store, workspace, key[-32:-16].hex()), key[-16:].hex()


def outbox(store: Store, after: int) -> Iterator[DomainEvent]:
    for key, value in store.scan(keys.OUTBOX, start=keys.number(after + 1)):
        yield replace(rows.DOMAIN_EVENT.decode(value), seq=keys.number_in(key))


def raw_id(text: str) -> bytes | None:
    try:
        raw = bytes.fromhex(text)
    except (ValueError, TypeError):
        return None
    return raw if len(raw) == 16 and raw.hex() == text else None


def page_end(before: str | None) -> bytes | None:
    raw = None if before is None else raw_id(before)
    if raw is None and before is not None:
        raise InvalidInput(f"before takes an id of 32 hex digits, not {before!r:.60}.")
    return raw
