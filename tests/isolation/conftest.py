import functools
import os

import pytest

from callboard.isolation.sandbox.probe import probe
from callboard.isolation.settings import IsolationSettings
from tests.isolation.support import Host, make_repo, need, unavailable


@functools.cache
def sandbox_summary():
    return probe(os.environ, IsolationSettings()).summary


@pytest.fixture
def host(tmp_path):
    """With no sandbox."""
    host = Host(tmp_path)
    host.sandbox = "off"
    return host


@pytest.fixture
def boxed(host):
    """The same host, with bubblewrap."""
    need("bwrap", "socat")
    if sandbox_summary() != "bubblewrap":
        unavailable(f"sandbox: {sandbox_summary()}")
    host.sandbox = "auto"
    return host


@pytest.fixture(params=["host", "boxed"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def source(tmp_path):
    return make_repo(tmp_path / "app")
