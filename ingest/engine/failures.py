"""Why a unit gave no jobs. The engine goes by these types, and never by a message's wording."""

import errno
import os
import traceback

from eigenhouse.ingest.sources.hub_access import HubRefusal
from eigenhouse.warehouse.basics.errors import EigenhouseError


class Failure(EigenhouseError):
    """One unit failed, perhaps through a mistake in the request. `fault` says which check it failed."""

    def __init__(self, reason: str, fault: object = None) -> None:
        super().__init__(reason)
        self.reason, self.fault = reason, fault


class Damaged(Failure):
    """The unit's own files are at fault."""


class Refused(Failure):
    """Storing the request would lose or mix results."""


class Fatal(Failure):
    """No other unit of the request can succeed either."""


def as_failure(error: Exception, kind: type[Failure] = Failure) -> Failure:
    """Return what any error means to the engine. It pickles, and has the error as its cause."""
    if isinstance(error, Failure):
        return error
    reason = str(error) if isinstance(error, EigenhouseError) else f"{type(error).__name__}: {error}"
    # hf_xet's errors have no errno, only the system's words for it.
    full = (os.strerror(code) in reason for code in (errno.ENOSPC, errno.EDQUOT))
    if not isinstance(error, EigenhouseError) and any(full):
        kind = Fatal
        reason = f"{reason}. Make room, or set HF_ASSETS_CACHE to a larger disk for a sweep's downloads."
    raised_at = [(frame.f_code.co_qualname, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    fault = type(error).__name__, type(error.__cause__).__name__, *raised_at[-1:]
    failure = (Fatal if isinstance(error, HubRefusal) else kind)(reason, fault)
    failure.__cause__ = error
    return failure
