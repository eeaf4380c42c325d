import json
import os
import subprocess
import sys
from itertools import count

import pytest
from msgspec.msgpack import decode, encode

from callboard import StoreError, maintenance
from callboard.store import keys
from callboard.store.maintenance.tables import TABLES
from callboard.store.maintenance.verify import MAX_FLAWS_KEPT
from tests.store.released import load


@pytest.fixture
def flaws(tmp_path):
    numbers = count()
    return lambda rows: maintenance.verify(load(rows, tmp_path / str(next(numbers)))).flaws


def keys_of(rows, table):
    return [key for key in rows if TABLES.table_of(key) is TABLES[table]]


def without(rows, *gone):
    return {key: value for key, value in rows.items() if key not in gone}


@pytest.mark.parametrize("table", [table.name for table in TABLES if table.name != "format"])
def test_a_value_that_does_not_decode_is_named(rows, flaws, table):
    for key in keys_of(rows, table)[:1]:
        found = flaws(rows | {key: b"\xc1"})
        assert any((f.table, f.key) == (table, key.hex()) and "decode" in f.message for f in found)


@pytest.mark.parametrize(
    "table",
    [
        *("active_goals", "open_runs", "workspaces", "agent_runs", "run_ids", "runs", "goals"),
        *("conversations", "conversation_names", "approvals", "pending_approvals"),
        *("delegations", "shared_facts", "fact_notes", "search_progress"),
    ],
)
def test_the_loss_of_any_row_of_an_index_or_its_table_is_found(rows, flaws, table):
    for key in keys_of(rows, table)[::-3]:
        assert flaws(without(rows, key)), key.hex()


@pytest.mark.parametrize("table", ["messages", "entries", "events", "outbox"])
def test_a_gap_in_a_series_is_found(rows, flaws, table):
    found = keys_of(rows, table)
    inner = [b for a, b, c in zip(found, found[1:], found[2:], strict=False) if a[:-6] == c[:-6]]
    assert inner
    for key in inner[::7]:
        assert table in {flaw.table for flaw in flaws(without(rows, key))}


def test_a_closed_run_that_has_lost_its_done_is_found(rows, flaws):
    last = next(key for key in keys_of(rows, "events") if decode(rows[key]).get("done"))
    assert [flaw.message for flaw in flaws(without(rows, last))] == [
        "It is closed, but has no `done`."
    ]


def test_a_result_that_answers_no_call_is_found(rows, flaws):
    key = next(k for k in keys_of(rows, "entries") if decode(rows[k])["type"] == "toolResult")
    (flaw,) = flaws(rows | {key: encode(decode(rows[key]) | {"id": "another"})})
    assert "the result of no call" in flaw.message


@pytest.mark.parametrize("table", ["run_ids", "agent_runs", "conversation_names"])
def test_an_index_that_names_the_wrong_conversation_is_found(rows, flaws, table):
    key = keys_of(rows, table)[0]
    for wrong in ("ab" * 16, "not hex"):
        found = flaws(rows | {key: encode(wrong)})
        assert len({flaw.table for flaw in found}) == 2


def test_a_key_that_no_table_describes_is_a_flaw_and_only_the_first_flaws_are_kept(rows, tmp_path):
    strangers = {keys.RUNTIME + b"?%d" % n: b"" for n in range(500)}
    found = maintenance.verify(load(rows | strangers, tmp_path))
    assert (found.ok, found.flaw_count, len(found.flaws)) == (False, 500, MAX_FLAWS_KEPT)
    assert found.flaws[0].table == "unknown"


def test_the_exit_code_tells(rows, tmp_path, store_command):
    missing = store_command("verify")
    assert (missing.exit_code, "Nothing has run" in missing.stderr) == (1, True)
    data = load(rows, tmp_path / "data")
    whole = store_command("verify", "--json")
    assert (whole.exit_code, sum(json.loads(whole.stdout)["rows"].values())) == (0, len(rows))
    data.rename(tmp_path / "whole")
    load(without(rows, keys_of(rows, "run_ids")[0]), data)
    broken = store_command("verify")
    assert (broken.exit_code, "run_ids is missing" in broken.stdout) == (1, True)


def test_a_file_that_was_cut_short_is_an_error_and_no_crash(data):
    file = data / "store/data.mdb"
    os.truncate(file, file.stat().st_size // 2)
    command = [sys.executable, "-m", "callboard", "store", "verify", "--data", data]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "cut short" in done.stderr) == (1, True), done.stderr


def test_nothing_is_created_where_there_is_no_store(tmp_path):
    for function in (maintenance.verify, maintenance.compact):
        with pytest.raises(StoreError, match="no Callboard store"):
            function(tmp_path / "typo")
    assert not list(tmp_path.iterdir())
