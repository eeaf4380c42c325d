"""The runtimes that are compared, and the environments that they run in."""

import subprocess
import sys
import venv
from dataclasses import dataclass
from pathlib import Path

HOME = Path(__file__).resolve().parent
CONSTRAINTS = HOME / "constraints.txt"
# The workloads use the first two; the third is what the OpenAI SDK advises for concurrency.
COMMON_PACKAGES = ("anyio", "psutil", "openai[aiohttp]")


@dataclass(frozen=True)
class Contender:
    """`driver` runs agents and `kernel` runs bare actors; both name modules of `bench.drivers`.

    One with no `packages` runs in Callboard's own environment.
    """

    name: str
    driver: str | None = None
    kernel: str | None = None
    backend: str = "asyncio"
    stores: str | None = None
    imports: str | None = None
    packages: tuple[str, ...] = ()

    @property
    def ours(self) -> bool:
        return self.driver == "callboard"

    @property
    def python(self) -> Path:
        return self._venv / "bin" / "python" if self.packages else Path(sys.executable)

    @property
    def _venv(self) -> Path:
        return HOME / ".venvs" / self.name

    def install(self) -> None:
        """Make its environment, unless one with the same pins is there."""
        if not self.packages:
            return
        packages = [*self.packages, *COMMON_PACKAGES]
        wanted = f"{sys.version}\n{packages}\n{CONSTRAINTS.read_text()}"
        stamp = self._venv / "ready"
        if stamp.exists() and stamp.read_text() == wanted:
            return
        print(f"installing {self.name}", file=sys.stderr)
        venv.create(self._venv, clear=True, symlinks=True)
        pip = [sys.executable, "-m", "pip", "--python", self.python, "install", "--quiet"]
        subprocess.run([*pip, "--constraint", CONSTRAINTS, *packages], check=True)
        stamp.write_text(wanted)


CONTENDERS = (
    *(
        Contender(
            f"callboard-{backend}",
            driver="callboard",
            kernel="callboard_kernel",
            backend=backend,
            stores="every event, the history and the run log, synced",
            imports="from callboard import Agent, Runtime, tool",
        )
        for backend in ("trio", "asyncio")
    ),
    Contender(
        "autogen",
        driver="autogen",
        imports="from autogen_agentchat.agents import AssistantAgent",
        packages=("autogen-agentchat", "autogen-ext[openai]"),
    ),
    Contender(
        "openai-agents",
        driver="openai_agents",
        stores="the history after each turn, synced; no deltas",
        imports="from agents import Agent, Runner, function_tool",
        packages=("openai-agents",),
    ),
    Contender(
        "langgraph",
        driver="langgraph",
        stores="a checkpoint after each step, synced; no deltas",
        imports="from langgraph.graph import StateGraph; from langgraph.prebuilt import ToolNode",
        packages=("langgraph", "langgraph-checkpoint-sqlite", "langchain-openai"),
    ),
    Contender(
        "pydantic-ai",
        driver="pydantic_ai",
        imports="from pydantic_ai import Agent",
        packages=("pydantic-ai-slim[openai]",),
    ),
    Contender("pykka", kernel="pykka"),
)
