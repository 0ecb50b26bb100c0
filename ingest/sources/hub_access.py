"""Calls to the Hugging Face Hub, and what their failures mean to a user."""

from __future__ import annotations

import functools
import importlib
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from json import JSONDecodeError
from pathlib import Path
from typing import Any, TypeVar

from eigenhouse.ingest.basics.progress import log
from eigenhouse.warehouse.basics.errors import EigenhouseError

T = TypeVar("T")

RETRY_WAITS = (1.0, 2.0, 4.0, 8.0, 16.0)
FIRST_ANSWER_SECONDS = 15.0
_ANSWER_SECONDS = 120.0
_LONGEST_WAIT = 330.0  # the Hub counts requests over five minutes
# A transfer that was cut short has no class of its own, over HTTP or from hf_xet.
_CUT_SHORT = re.compile("Consistency check failed|File reconstruction error|CAS Client Error|Data integrity")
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
    """Return the result of a listing. huggingface_hub neither retries those nor gives them a time limit."""
    from huggingface_hub import constants

    seconds = _ANSWER_SECONDS if constants.ENDPOINT in _answered else FIRST_ANSWER_SECONDS
    waits = iter(RETRY_WAITS)
    while True:
        with _explaining(repo):
            try:
                answer = in_background(question).result(seconds)
            except Exception as error:
                if not _is_worth_retrying(error) or (wait := next(waits, None)) is None:
                    raise
                wait = max(wait, min(_asked_wait(error), _LONGEST_WAIT))
                log.warning("%s: %s. Trying again in %.0f s.", repo.id, _brief(error), wait)
                time.sleep(wait)
            else:
                _answered.add(constants.ENDPOINT)
                return answer


def dataset_commit(repo: Repo) -> str:
    """Return the commit that a dataset's revision stands for."""
    from huggingface_hub import HfApi

    return str(
        ask_hub(repo, lambda: HfApi().dataset_info(repo.id, revision=repo.revision, expand=["sha"])).sha
    )


def download(repo: Repo, name: str, commit: str, *, cache: Path | None = None, show: bool = False) -> Path:
    """Return a file's local path. Resuming and retrying are left to huggingface_hub."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.utils.tqdm import tqdm

    bar: Any = None if show else functools.partial(tqdm, disable=True)
    with _explaining(repo):
        path = hf_hub_download(
            repo.id, name, revision=commit, repo_type=repo.kind, cache_dir=cache, tqdm_class=bar
        )
    return Path(str(path))


@contextmanager
def _explaining(repo: Repo) -> Iterator[None]:
    """Turn the Hub's failures into messages."""
    from huggingface_hub import errors

    own = errors.HFValidationError, errors.FileMetadataError, errors.EntryNotFoundError, JSONDecodeError
    try:
        yield
    except Exception as raised:
        # A download reports any failure to reach its file as "not in the cache", with the true cause.
        error = (raised.__cause__ or raised) if isinstance(raised, errors.LocalEntryNotFoundError) else raised
        is_cut = _CUT_SHORT.search(str(error)) or type(error).__module__ == "hf_xet"
        if is_cut or isinstance(error, (_http().HTTPError, ConnectionError, TimeoutError, *own)):
            raise _explain(repo, error) from raised
        raise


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


def _http() -> Any:
    """Return the HTTP library whose errors huggingface_hub lets through."""
    from huggingface_hub import __version__

    return importlib.import_module("httpx" if __version__.startswith("1.") else "httpx2")


def _status(error: BaseException) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _cannot_connect(error: BaseException) -> bool:
    http = _http()
    kinds = http.ConnectError, http.ConnectTimeout, http.ProxyError, http.UnsupportedProtocol
    return isinstance(error, (*kinds, TimeoutError, ConnectionRefusedError))


def _is_worth_retrying(error: BaseException) -> bool:
    from huggingface_hub import constants, errors

    if isinstance(error, errors.OfflineModeIsEnabled):
        return False
    if (status := _status(error)) is not None:
        return status in (408, 429) or status >= 500
    if _cannot_connect(error):
        return constants.ENDPOINT in _answered
    return isinstance(error, _http().TransportError)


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
    if isinstance(error, getattr(errors, "EgressLimitError", ())):  # older releases lack it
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
