import json
from base64 import b64decode
from collections import Counter

import pytest

from callboard import NotFound, maintenance
from callboard.store.maintenance.access import reading
from callboard.store.maintenance.tables import TABLES
from tests.support import Script, ask

pytestmark = pytest.mark.anyio


def test_the_workspaces_together_give_every_row_that_is_theirs_once(data):
    exported = Counter()
    for workspace in ("default", "other"):
        version, *records = maintenance.export(data, workspace=workspace)
        assert version == {"table": "format", "value": 1}
        assert {record["workspace"] for record in records} == {workspace}
        exported.update(record["table"] for record in records)
    stored = maintenance.verify(data).rows
    own = [t.name for t in TABLES if not t.derived and t.pattern.startswith("{workspace}")]
    assert exported == {name: stored[name] for name in own if name in stored}


def test_a_conversation_comes_with_its_shared_facts_and_nothing_of_another(data, store_command):
    done = store_command("export", "--conversation", "finished")
    _, info, *records = map(json.loads, done.stdout.splitlines())
    assert (done.exit_code, info["value"]["name"]) == (0, "finished")
    assert {each.get("conversation") for each in records} == {info["conversation"], None}
    assert sum(each["table"] == "shared_facts" for each in records) == 2
    messages = [each for each in records if each["table"] == "messages"]
    assert [each["seq"] for each in messages] == list(range(1, len(messages) + 1))
    (attachment,) = (a for each in messages for a in each["value"]["attachments"])
    assert b64decode(attachment["data"]) == b"marmot" * 3
    assert "elsewhere" not in done.stdout


@pytest.mark.parametrize("wanted", [{"workspace": "typo"}, {"conversation": "typo"}])
def test_a_name_that_is_not_stored_is_an_error_before_any_output(data, wanted):
    with pytest.raises(NotFound, match="typo"):
        next(maintenance.export(data, **wanted))


async def test_no_transaction_is_open_while_a_record_is_being_written(opened):
    async with opened(Script()) as runtime:
        chat = await runtime.conversation("c")
        for _ in range(12):
            await ask(chat)
        count = 0
        with reading(opened.data) as store:
            for _ in maintenance.export(opened.data):
                count += 1
                _, *slots = store.disk.env.readers().splitlines()
                assert all(slot.endswith(" -") for slot in slots)
                if count == 5:
                    await ask(chat)
        assert count > 60
