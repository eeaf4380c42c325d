"""What the invariants judge from: the observations, and the store as it was left."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeVar

from callboard.domain.dispatch import RunRecord
from callboard.domain.events import Event
from callboard.domain.published import DomainEvent
from callboard.domain.thread import Entry
from callboard.store.catalog import Catalog, outbox, workspace_names
from callboard.store.feeds import stored_events
from callboard.store.shelf import Shelf
from callboard.store.store import Store
from callboard.testing import observations as seen
from callboard.testing.observations import Observation

T = TypeVar("T", bound=Observation)


class StoredConversation:
    """`threads` holds each history that a model was sent from, oldest entry first."""

    def __init__(self, shelf: Shelf) -> None:
        self.info = shelf.info()
        self.place = (self.info.workspace, self.info.name)
        self.messages = list(shelf.messages())
        self.runs = list(shelf.runs())
        goal_ids = dict.fromkeys(run.log.goal_id for run in self.runs)
        self.goals = {key: shelf.goal(key) for key in goal_ids if key is not None}
        self.events = {run.log.id: list(stored_events(shelf, run.log.id)) for run in self.runs}
        self.threads: dict[str, list[Entry]] = {
            thread_id: [entry for _, entry in shelf.entries(thread_id)][::-1]
            for thread_id in dict.fromkeys(run.thread_id for run in self.runs)
        }

    def __repr__(self) -> str:
        return "/".join(self.place)


class Evidence:
    """Read it only when every run has closed and no runtime is writing."""

    def __init__(self, observations: Sequence[Observation], store: Store, deps: Any = None) -> None:
        self.observations = observations
        self.store = store
        self.deps = deps
        self._by_kind: dict[type, list[Any]] = defaultdict(list)
        for observation in observations:
            self._by_kind[type(observation)].append(observation)

    def all(self, kind: type[T]) -> list[T]:
        return self._by_kind[kind]

    def root(self, run: RunRecord) -> RunRecord:
        """The top-level run that this one works for, or itself."""
        above = self.runs.get(run.log.spawned_by_run_id or "")
        return run if above is None else self.root(above)

    @cached_property
    def conversations(self) -> dict[str, StoredConversation]:
        catalogs = [Catalog(self.store, name) for name in workspace_names(self.store)]
        return {
            info.id: StoredConversation(catalog.shelf(info.id))
            for catalog in catalogs
            for info in catalog.conversations()
        }

    @cached_property
    def runs(self) -> dict[str, RunRecord]:
        return {run.log.id: run for each in self.conversations.values() for run in each.runs}

    @cached_property
    def events(self) -> dict[str, list[Event]]:
        return {k: v for each in self.conversations.values() for k, v in each.events.items()}

    @cached_property
    def published(self) -> list[DomainEvent]:
        return list(outbox(self.store, 0))

    @cached_property
    def erased(self) -> set[str]:
        """The conversations that are gone, and that somebody asked to delete."""
        return {each.conversation_id for each in self.all(seen.Deleting)} - set(self.conversations)

    @cached_property
    def by_name(self) -> dict[tuple[str, str], StoredConversation]:
        """A model knows a conversation by name, so this leaves out the names that were reused."""
        reused = {(each.workspace, each.conversation) for each in self.all(seen.Deleting)}
        return {c.place: c for c in self.conversations.values() if c.place not in reused}

    @cached_property
    def lives(self) -> list[list[Observation]]:
        """The observations from each open to the next."""
        lives: list[list[Observation]] = [[]]
        for observation in self.observations:
            if isinstance(observation, seen.Opened):
                lives.append([])
            lives[-1].append(observation)
        return lives

    @cached_property
    def lossless(self) -> bool:
        """Whether every write that the runtime meant to make can be expected on the disk."""
        writer_crashed = any(each.actor.endswith("/writer") for each in self.all(seen.Crashed))
        return len(self.all(seen.Opened)) == len(self.all(seen.Closed)) > 0 and not writer_crashed
