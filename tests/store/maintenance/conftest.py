import pytest
from click.testing import CliRunner

from callboard.cli import main
from callboard.store.store import FORMAT_VERSION
from tests.store.released import HERE, load, rows_of


@pytest.fixture
def rows():
    """A store with a row in every table, as a kill left it."""
    return rows_of(max(HERE.glob(f"format-{FORMAT_VERSION}[-.]*txt")))


@pytest.fixture
def data(rows, tmp_path):
    return load(rows, tmp_path / "data")


@pytest.fixture
def store_command(tmp_path):
    def invoke(*arguments):
        words = ["store", *map(str, arguments), "--data", str(tmp_path / "data")]
        return CliRunner().invoke(main, words, catch_exceptions=False)

    return invoke
