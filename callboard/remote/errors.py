"""Errors as they cross the wire."""

from typing import Final

from msgspec import Struct

from callboard.domain import errors
from callboard.domain.errors import CallboardError
from callboard.domain.text import scrub


class Unauthorized(CallboardError):
    """The token is missing, unknown, revoked or expired."""


class Forbidden(CallboardError):
    """The token, the host name or the origin is not one that may do this."""


class TooLarge(errors.InvalidInput):
    """The request is larger than the server takes."""


class Unreachable(CallboardError):
    """No server answered. Nothing was done."""


STATUS: Final[dict[type[CallboardError], int]] = {
    errors.InvalidInput: 400,
    Unauthorized: 401,
    Forbidden: 403,
    errors.NotFound: 404,
    errors.Busy: 409,
    errors.IsolationError: 409,
    TooLarge: 413,
    errors.Overloaded: 429,
    CallboardError: 500,
    errors.StoreError: 500,
    errors.Unconfirmed: 500,
    errors.RuntimeClosed: 503,
}
_NAMED: Final = {kind.__name__: kind for kind in STATUS}


class Problem(Struct, frozen=True):
    """Why a call failed. `error` is the name of the Python exception."""

    error: str
    message: str

    @classmethod
    def of(cls, error: CallboardError) -> "Problem":
        kind = next(kind for kind in type(error).__mro__ if kind in STATUS)
        return cls(kind.__name__, scrub(str(error)))

    @property
    def status(self) -> int:
        return STATUS[_NAMED[self.error]]

    def exception(self) -> CallboardError:
        return _NAMED.get(self.error, CallboardError)(self.message)
