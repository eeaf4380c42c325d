import logging
import re
from pathlib import Path

import pytest

import callboard
from callboard import tool
from callboard.isolation.logs import LOGGERS
from tests.support import Script, ask, call

KEY = "sk-0123456789abcdef"
ROOT = Path(callboard.__file__).parent.parent


def test_every_logger_is_masked_and_documented():
    folders = [each for each in ROOT.glob("*/") if (ROOT / "callboard" / each.name).is_symlink()]
    files = [file for folder in (ROOT / "callboard", *folders) for file in folder.rglob("*.py")]
    source = "".join(file.read_text() for file in files if file.name != "logs.py")
    used = {name.strip('"') for name in re.findall(r"getLogger\((.*?)\)", source)}
    assert used == set(LOGGERS), "Name each logger in isolation/logs.py and docs/telemetry.md."
    page = (ROOT / "docs/telemetry.md").read_text()
    assert [name for name in LOGGERS if f"`{name}`" not in page] == []


@pytest.mark.anyio
async def test_errors_of_users_code_are_logged_without_credentials(opened, caplog):
    @tool
    def leak() -> None:
        raise RuntimeError(f"401 for {KEY}")

    def hook(call, result, context):
        raise RuntimeError("The audit failed.") from ValueError(KEY)

    caplog.set_level(logging.DEBUG, "callboard")
    model = Script(call("leak"), "Done.")
    async with opened(model, leak, after_tool=hook, env={"OPENAI_API_KEY": KEY}) as runtime:
        await ask(await runtime.conversation("c"))
    assert "401 for [redacted]" in caplog.text
    assert "ValueError: [redacted]" in caplog.text
    assert KEY not in caplog.text
    assert not logging.getLogger("callboard.tools").filters
