"""How a conversation was set up on the command line, which later commands on it take over."""

from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from callboard.config.schema import FILE_NAME
from callboard.domain.agent import AdapterName
from callboard.domain.cost import Price
from callboard.domain.effects import Effect
from callboard.domain.errors import StoreError
from callboard.isolation.disk import Folders, read_if_there, write_private


class Setup(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """None is "not given". An empty `config` is none at all; a `found` one has to be trusted.

    `default_model` is for agents that have none. The fields after `agent` override that agent's.
    """

    config: str | None = None
    found: bool | None = None
    app: tuple[str, str] | None = None  # Its name, and the folder to import it from.
    default_model: str | None = None
    agent: str | None = None
    adapter: AdapterName | None = None
    command: str | None = None
    model: str | None = None
    fallback_model: str | None = None
    price: Price | None = None
    skills: tuple[str, ...] | None = None
    mcp_config: tuple[str, ...] | None = None
    max_cost_cents: float | None = None

    def over(self, earlier: "Setup") -> "Setup":
        if self.agent not in (None, earlier.agent):
            earlier = replace(earlier, default_model=earlier.model or earlier.default_model)
            earlier = replace(earlier, **dict.fromkeys(earlier.overrides()))
        if self.adapter not in (None, earlier.adapter):
            earlier = replace(earlier, command=None, fallback_model=None)
        if self.model not in (None, earlier.model):
            earlier = replace(earlier, price=None)
        given = asdict(self) | {"default_model": earlier.default_model or self.default_model}
        return replace(earlier, **{key: value for key, value in given.items() if value is not None})

    def or_file_here(self) -> "Setup":
        here = Path(FILE_NAME).absolute()
        if self.config is None and here.exists():
            return replace(self, config=str(here), found=True)
        return self

    def overrides(self) -> dict[str, object]:
        names = self.__struct_fields__[self.__struct_fields__.index("agent") + 1 :]
        return {name: value for name in names if (value := getattr(self, name)) is not None}


class Leave(Struct, frozen=True, kw_only=True):
    """What the person lets this one command do. It is never stored."""

    allow: tuple[Effect, ...] = ()
    unattended: bool = False
    sandbox: Literal["auto", "off"] | None = None


# A setup names code to import, so it is kept where no agent and no sender of messages can write.
def save_setup(folders: Folders, setup: Setup) -> None:
    folders.create()
    write_private(_file(folders), msgspec.json.encode(setup))


def saved_setup(folders: Folders) -> Setup | None:
    try:
        content = read_if_there(_file(folders))
        return msgspec.json.decode(content, type=Setup) if content else None
    except msgspec.DecodeError as error:
        raise StoreError(f"{_file(folders)} is damaged ({error}). Remove it.") from error


def _file(folders: Folders) -> Path:
    return folders.top / "setup.json"
