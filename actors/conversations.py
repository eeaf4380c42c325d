"""The directory of conversations: it makes them, and starts each one's actor when it has mail."""

from functools import partial
from typing import Any, Final

from msgspec.structs import replace

from callboard.actors.conversation import TIRELESS, Conversation, Recover
from callboard.actors.promises import all_of
from callboard.actors.run import WindDown
from callboard.actors.stage import Stage
from callboard.domain.conversation import ConversationInfo
from callboard.store.catalog import Catalog, open_runs
from callboard.store.shelf import Shelf
from callboard.supervision import Actor, Ask, Child, Promise, Ref

TOUCHED: Final = "touched"


class Create(Ask[Shelf], frozen=True):
    """Make this conversation, unless one has its name. Its `id` is filled in here."""

    catalog: Catalog
    info: ConversationInfo


class Deliver(Ask[Any], frozen=True):
    shelf: Shelf
    message: object


class Reconsider(Ask[None], frozen=True):
    """An agent has been added, which a pending run may have been waiting for."""


class Conversations(Actor[Any]):
    """Owns the index of names. When it starts, it wakes the conversations with open runs."""

    supervision = TIRELESS

    def __init__(self, stage: Stage) -> None:
        self._stage = stage
        self._creating: dict[tuple[str, str], Promise[Shelf]] = {}

    async def started(self) -> None:
        await self._stage.store.settled()
        for shelf, _ in open_runs(self._stage.store):
            if self._stage.recovers(shelf.id):
                self._conversation(shelf)

    def receive(self, message: Create | Deliver | Recover | Reconsider | WindDown) -> object:
        match message:
            case Deliver(shelf, inner):
                return self._conversation(shelf).call(inner)
            case Create(catalog, info):
                return self._create(catalog, info)
            case Recover():
                self._stage.touched = None
                self._stage.store.bells.ring(TOUCHED)
                woken = {self._conversation(s): None for s, _ in open_runs(self._stage.store)}
                return all_of([each.call(message) for each in woken])
            case Reconsider():
                return all_of([each.call(Recover()) for each in self.children])
            case WindDown():
                return all_of([each.call(message) for each in self.children])

    def _create(self, catalog: Catalog, info: ConversationInfo) -> Shelf | Promise[Shelf]:
        name = (catalog.name, info.name)
        if (found := self._creating.get(name) or catalog.named(info.name)) is not None:
            return found
        shelf = catalog.shelf(self.system.source.new_id())
        shelf.create(batch := shelf.batch(), replace(info, id=shelf.id))
        created = self._creating[name] = catalog.store.submit(batch).giving(shelf)
        created.on_settled(partial(self._creating.pop, name))
        return created

    def _conversation(self, shelf: Shelf) -> Ref[Any]:
        if (touched := self._stage.touched) is not None and shelf.id not in touched:
            touched.add(shelf.id)
            self._stage.store.bells.ring(TOUCHED)
        return self.child(shelf.id) or self.spawn(
            Child(shelf.id, Conversation, "transient", args=(self._stage, shelf))
        )
