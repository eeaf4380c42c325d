import asyncio

import pytest
import trio
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
# Hypothesis also draws on the constants of whatever modules are loaded, which would make a test's
# examples depend on the tests that ran before it.
providers._get_local_constants = lambda: providers._local_constants


@pytest.fixture(params=["trio", "asyncio"])
def anyio_backend(request):
    return request.param


@pytest.fixture
def fast_forward(monkeypatch):
    """Moves the event loop's clock ahead, so a long time-out falls just where a test wants it."""
    ahead_s = 0

    def shifted(real):
        return lambda self: real(self) + ahead_s

    def fast_forward(seconds):
        nonlocal ahead_s
        ahead_s += seconds

    for owner, name in (
        (asyncio.BaseEventLoop, "time"),
        (trio._core._run.SystemClock, "current_time"),
    ):
        monkeypatch.setattr(owner, name, shifted(getattr(owner, name)))
    return fast_forward


@pytest.fixture
def patient_drain(monkeypatch):
    """For counting connections: a provider gives one up if the end of a body is a little late."""
    monkeypatch.setattr("callboard.harness.providers.base._LAST_BYTES_S", 30)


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
