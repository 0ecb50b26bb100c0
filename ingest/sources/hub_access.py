"""Calls to the Hugging Face Hub: retried where that can help, and explained where it cannot."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from json import JSONDecodeError
from typing import TypeVar

from eigenhouse.ingest.progress import log
from eigenhouse.warehouse.errors import EigenhouseError

T = TypeVar("T")

RETRY_WAITS = (1.0, 2.0, 4.0, 8.0, 16.0)
FIRST_ANSWER_SECONDS = 15.0
_ANSWER_SECONDS = 120.0
_LONGEST_WAIT = 330.0  # the Hub counts requests over five minutes
_LOG_IN = "log in with `hf auth login`, or set HF_TOKEN"

# Until an endpoint has answered, a failure to connect means "no network", which should be said at once.
_answered: set[str] = set()


class HubRefusal(EigenhouseError):
    """Nothing in this repo can be read for now, so trying its other revisions is pointless."""


class HubUnreachable(HubRefusal):
    """There is no network, or offline mode is on. A cached copy may serve."""


class HubFault(EigenhouseError):
    """One call kept failing. Others may succeed, and a cached copy may serve."""


@dataclass(frozen=True)
class Repo:
    """What a call is about, for its messages."""

    id: str
    revision: str | None = None
    kind: str = "model"  # or "dataset"


def ask_hub(repo: Repo, question: Callable[[], T]) -> T:
    """Return the result of a short call, such as a listing. huggingface_hub gives those no time limit."""
    from huggingface_hub import constants

    seconds = _ANSWER_SECONDS if constants.ENDPOINT in _answered else FIRST_ANSWER_SECONDS
    return call_hub(repo, lambda: in_background(question).result(seconds))


def call_hub(repo: Repo, call: Callable[[], T]) -> T:
    """Return the result of a call that may take long, such as a download."""
    from huggingface_hub import constants

    waits = iter(RETRY_WAITS)
    while True:
        try:
            result = call()
        except Exception as raised:
            error = _root(raised)
            if not _is_from_hub(error):
                raise
            wait = next(waits, None)
            if wait is None or not _may_pass(error):
                raise _explain(repo, error) from raised
            wait = max(wait, min(_asked_wait(error), _LONGEST_WAIT))
            log.warning("%s: %s. Trying again in %.0f s.", repo.id, _brief(error), wait)
            time.sleep(wait)
        else:
            _answered.add(constants.ENDPOINT)
            return result


def in_background(work: Callable[[], T]) -> Future[T]:
    """Start `work` in a thread that, unlike an executor's, does not keep the process alive after Ctrl-C."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _root(error: BaseException) -> BaseException:
    # A download reports any failure to reach its file as "not in the cache", with the reason as the cause.
    from huggingface_hub.errors import LocalEntryNotFoundError

    return (error.__cause__ or error) if isinstance(error, LocalEntryNotFoundError) else error


def _is_from_hub(error: BaseException) -> bool:
    import httpx2
    from huggingface_hub import errors

    own = errors.HFValidationError, errors.FileMetadataError, errors.EntryNotFoundError, JSONDecodeError
    if isinstance(error, (httpx2.HTTPError, ConnectionError, TimeoutError, *own)):
        return True
    return _is_cut_short(error) or type(error).__module__ == "hf_xet"


def _is_cut_short(error: BaseException) -> bool:
    # It has no class of its own: over HTTP it is an OSError, and from hf_xet a RuntimeError.
    signs = ("Consistency check failed", "File reconstruction error", "CAS Client Error", "Data integrity")
    return type(error) in (OSError, RuntimeError) and any(sign in str(error) for sign in signs)


def _status(error: BaseException) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _cannot_connect(error: BaseException) -> bool:
    import httpx2

    kinds = httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError, httpx2.UnsupportedProtocol
    return isinstance(error, (*kinds, TimeoutError, ConnectionRefusedError))


def _may_pass(error: BaseException) -> bool:
    import httpx2
    from huggingface_hub import constants, errors

    if isinstance(error, errors.OfflineModeIsEnabled):
        return False
    if (status := _status(error)) is not None:
        return status in (408, 429) or status >= 500
    if _cannot_connect(error):
        return constants.ENDPOINT in _answered
    # hf_xet, which carries most weights, reports lost connections, 429 and 5xx as a plain ConnectionError.
    return isinstance(error, httpx2.TransportError | ConnectionError) or _is_cut_short(error)


def _asked_wait(error: BaseException) -> float:
    from huggingface_hub.utils import parse_ratelimit_headers  # type: ignore[attr-defined]

    headers: Mapping[str, str] = getattr(getattr(error, "response", None), "headers", {})
    if (limit := parse_ratelimit_headers(headers)) is not None and limit.remaining == 0:
        return float(limit.reset_in_seconds + 1)
    asked = headers.get("retry-after", "")
    return float(asked) if asked.isdecimal() else 0.0


def _brief(error: BaseException) -> str:
    if (status := _status(error)) is not None:
        return "the Hub limits the rate of requests" if status == 429 else f"the Hub answered {status}"
    if isinstance(error, JSONDecodeError):
        return "its answer is not JSON, as from a proxy or a log-in page"
    return str(error).strip().partition("\n")[0].rstrip(".") or "no answer in time"


def _explain(repo: Repo, error: BaseException) -> EigenhouseError:
    from huggingface_hub import constants, errors

    neither = f"{repo.id} is not a path here"
    if isinstance(error, errors.OfflineModeIsEnabled):
        return HubUnreachable(
            f"{neither}, and HF_HUB_OFFLINE forbids looking for it on the Hub. Check the path, or unset that."
        )
    if _cannot_connect(error) and constants.ENDPOINT in _answered:
        return HubUnreachable(
            f"The Hub at {constants.ENDPOINT} stopped answering for {repo.id} ({_brief(error)}). "
            "Check the network, and run again."
        )
    if _cannot_connect(error):
        return HubUnreachable(
            f"{neither}, and the Hub at {constants.ENDPOINT} cannot be reached ({_brief(error)}). "
            "Check the path, or the network."
        )
    if isinstance(error, errors.GatedRepoError):
        page = f"{constants.ENDPOINT}/{'datasets/' if repo.kind == 'dataset' else ''}{repo.id}"
        return HubRefusal(f"{repo.id} is gated. Accept its terms at {page}, then {_LOG_IN}.")
    if isinstance(error, errors.EgressLimitError):
        return HubRefusal(
            f"The Hub refuses {repo.id}: your account has used up its download allowance. Raise it, or wait."
        )
    if isinstance(error, errors.DisabledRepoError):
        return HubRefusal(f"The Hub has disabled {repo.id}. Give another repo, or a local copy.")
    if isinstance(error, errors.RevisionNotFoundError):
        return EigenhouseError(
            f"{repo.id} has no revision {repo.revision or 'main'!r}. Give a branch, tag or commit of it."
        )
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return HubRefusal(
            f"{neither}, nor a {repo.kind} on the Hub. Check the spelling; if it is private, {_LOG_IN}."
        )
    if _status(error) in (401, 403):
        return HubRefusal(
            f"{neither}, and the Hub refuses access to it ({_status(error)}). Check the spelling, and that "
            f"your token is valid and may read it: {_LOG_IN}."
        )
    if _status(error) == 429:
        return HubRefusal(
            f"The Hub still limits the rate of requests for {repo.id}. Run again in a few minutes. For a "
            f"higher limit, {_LOG_IN}."
        )
    at = "" if repo.revision is None else f" at {repo.revision}"
    return HubFault(
        f"Cannot read {repo.id}{at} from the Hub: {_brief(error)}. Check the name and network, then retry."
    )
