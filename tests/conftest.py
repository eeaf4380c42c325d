import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(params=["trio", "asyncio"])
def anyio_backend(request):
    return request.param


@pytest.fixture
def opened(tmp_path, anyio_backend):
    """Opens a runtime. Any crash of an actor that the test did not plant fails the test."""
    from callboard import maintenance
    from tests.support import Opener, Planted, Stagehand

    machine = Stagehand(virtual=not isinstance(anyio_backend, str))
    yield Opener(tmp_path / "data", machine)
    assert machine.all_sprung
    for _, error in machine.crashes:
        if not isinstance(error, Planted):
            raise error
    if machine.has_stored:
        assert maintenance.verify(tmp_path / "data").flaws == []
