import tracemalloc
from collections import deque

import pytest

from callboard import maintenance
from callboard.store import keys
from callboard.store.batch import encode
from callboard.store.rows import Fact
from tests.store.released import load

JOBS = {
    "verify": maintenance.verify,
    "backup": lambda data: maintenance.backup(data, f"{data}-backup"),
    "export": lambda data: deque(maintenance.export(data), 0),
    "compact": maintenance.compact,
}


@pytest.mark.parametrize("job", JOBS)
def test_memory_does_not_grow_with_the_store(rows, tmp_path, job, monkeypatch):
    monkeypatch.setattr("callboard.store.maintenance.copies.COMMIT_BYTES", 2**16)
    facts, fact = keys.WorkspaceKeys("default").facts(None), encode(Fact("x" * 200, 0))

    def peak_bytes(count):
        more = {facts + n.to_bytes(16): fact for n in range(count)}
        data = load(rows | more, tmp_path / str(count))
        tracemalloc.start()
        try:
            JOBS[job](data)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak_bytes(2_000) * 1.5 > peak_bytes(20_000)
