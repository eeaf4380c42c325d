import pytest

from tests.callboard.server.support import Served


@pytest.fixture
def served(tmp_path):
    with Served(tmp_path / "data") as served:
        yield served
