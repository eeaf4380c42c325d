"""`connect` for threaded code."""

from functools import partial
from typing import Any

from callboard import blocking
from callboard.blocking import _TWINS, _like, _Twin
from callboard.portal import Portal
from callboard.remote import handles


class Tokens(_Twin):
    issue = _like(handles.RemoteTokens.issue)
    revoke = _like(handles.RemoteTokens.revoke)
    whoami = _like(handles.RemoteTokens.whoami)


class Runtime(blocking.Runtime):
    @property
    def tokens(self) -> Tokens:
        return Tokens(self._portal, self._handle.tokens)


def connect(url: str, **options: Any) -> Runtime:
    portal = Portal[Any](partial(handles.connect, url, **options), "asyncio")
    return Runtime(portal, portal.value)


_TWINS.update(
    {
        handles.RemoteAnswer: blocking.Run,
        handles.RemoteChat: blocking.Chat,
        handles.RemoteRun: blocking.Run,
        handles.RemoteWorkspace: blocking.Workspace,
    }
)
