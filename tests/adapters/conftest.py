import pytest

from callboard.isolation.gateway.egress import Egress
from callboard.isolation.gateway.wire import Refusal
from tests.isolation.conftest import boxed, either, host, source

__all__ = ["boxed", "either", "host", "source"]


@pytest.fixture(autouse=True)
def no_way_out(monkeypatch):
    """A program under test reaches the mock provider and nothing else."""

    async def refuse(self, wire, request, target):
        print("Refused:", target)
        raise Refusal(403, "this test has no network.")

    monkeypatch.setattr(Egress, "__call__", refuse)
