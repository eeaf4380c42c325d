"""The layout of the store's one sorted table. docs/store.md lists each key and its value.

A key starts with the 16 bytes of its workspace. What belongs to no workspace, and holds no content,
starts with zeros. Ids sort by age, so the keys of the live conversations sit on few pages.
"""

from hashlib import blake2b
from typing import Final

from callboard.domain.agent import agent_id, workspace_id

RUNTIME: Final = bytes(16)
FORMAT: Final = RUNTIME + b"f"
ACTIVE_GOALS: Final = RUNTIME + b"g"
OPEN_RUNS: Final = RUNTIME + b"o"
CURSORS: Final = RUNTIME + b"u"
WORKSPACES: Final = RUNTIME + b"w"
OUTBOX: Final = RUNTIME + b"x"


def number(value: int) -> bytes:
    return value.to_bytes(6)


def number_in(key: bytes) -> int:
    """The number that ends a key."""
    return int.from_bytes(key[-6:])


def digest(text: str) -> bytes:
    """A user's name as a key part: of fixed size, and not readable."""
    return blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest()


def end_of(prefix: bytes) -> bytes:
    """The first key after all those that start with `prefix`."""
    kept = prefix.rstrip(b"\xff")
    return kept[:-1] + bytes([kept[-1] + 1]) if kept else b"\xff" * 256


class WorkspaceKeys:
    __slots__ = ("agents", "conversations", "name", "names", "prefix", "runs")

    def __init__(self, name: str) -> None:
        self.name = name
        self.prefix = prefix = workspace_id(name).bytes
        self.agents = prefix + b"g"
        self.conversations = prefix + b"l"
        self.names = prefix + b"n"
        self.runs = prefix + b"r"

    def runs_of(self, agent: str) -> bytes:
        return self.prefix + b"a" + agent_id(self.name, agent).bytes

    @property
    def approvals(self) -> bytes:
        return self.prefix + b"q"

    @property
    def rules(self) -> bytes:
        return self.prefix + b"y"

    def facts(self, agent: str | None) -> bytes:
        """What one agent remembers across conversations, or with None, what all of them share."""
        return (
            self.prefix + b"f" + (bytes(16) if agent is None else agent_id(self.name, agent).bytes)
        )

    def spend(self, agent: str, month: str) -> bytes:
        return self.prefix + b"s" + agent_id(self.name, agent).bytes + month.encode()


class ConversationKeys:
    """All of a conversation's content is under `prefix`."""

    __slots__ = ("id", "prefix", "workspace")

    def __init__(self, workspace: WorkspaceKeys, conversation_id: str) -> None:
        self.workspace = workspace
        self.id = conversation_id
        self.prefix = workspace.prefix + b"c" + bytes.fromhex(conversation_id)

    @property
    def info(self) -> bytes:
        return self.workspace.conversations + self.prefix[-16:]

    @property
    def open_runs(self) -> bytes:
        return OPEN_RUNS + self.workspace.prefix + self.prefix[-16:]

    @property
    def messages(self) -> bytes:
        return self.prefix + b"m"

    @property
    def runs(self) -> bytes:
        return self.prefix + b"r"

    @property
    def approvals(self) -> bytes:
        return self.prefix + b"q"

    @property
    def facts(self) -> bytes:
        return self.prefix + b"f"

    @property
    def facts_elsewhere(self) -> bytes:
        """Followed by the key of each fact that was remembered here for a wider scope."""
        return self.prefix + b"w"

    @property
    def work_elsewhere(self) -> bytes:
        """Followed by the key of each index entry of its follow-ups, proposals and checks."""
        return self.prefix + b"Wn"

    @property
    def search_index(self) -> bytes:
        return self.prefix + b"x"

    @property
    def goals(self) -> bytes:
        return self.prefix + b"g"

    @property
    def active_goals(self) -> bytes:
        return ACTIVE_GOALS + self.open_runs[len(OPEN_RUNS) :]

    def delegation(self, thread_id: str) -> bytes:
        return self.prefix + b"d" + bytes.fromhex(thread_id)

    def run(self, run_id: str) -> bytes:
        return self.runs + bytes.fromhex(run_id)

    def progress(self, run_id: str) -> bytes:
        return self.prefix + b"p" + bytes.fromhex(run_id)

    def events(self, run_id: str) -> bytes:
        return self.prefix + b"e" + bytes.fromhex(run_id)

    def entries(self, thread_id: str) -> bytes:
        return self.prefix + b"t" + bytes.fromhex(thread_id)

    def head(self, thread_id: str) -> bytes:
        return self.prefix + b"h" + bytes.fromhex(thread_id)

    def receipt(self, key: str) -> bytes:
        return self.prefix + b"k" + digest(key)
