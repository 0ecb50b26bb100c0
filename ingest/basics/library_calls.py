"""Calling transformers and its kin: quietly, and with their failures turned into messages."""

import importlib
import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from eigenhouse.warehouse.basics.errors import EigenhouseError

_OUT_OF_MEMORY = ("out of memory", "allocate memory", "alloc_failed", "bad_alloc", "invalid buffer size")


@contextmanager
def quiet() -> Iterator[None]:
    """Keep transformers' logging, warnings and progress bars off the screen."""
    theirs: Any = importlib.import_module("transformers.utils.logging")
    with ExitStack() as undo, warnings.catch_warnings(action="ignore"):
        undo.callback(theirs.set_verbosity, theirs.get_verbosity())
        theirs.set_verbosity(logging.CRITICAL)
        if hasattr(theirs, "set_tqdm_hook"):
            hook = theirs.set_tqdm_hook(lambda _, given, named: theirs.EmptyTqdm(*given, **named))
            undo.callback(theirs.set_tqdm_hook, hook)
        else:  # an older transformers, whose public switch would change huggingface_hub's bars too
            undo.callback(setattr, theirs, "_tqdm_active", theirs.is_progress_bar_enabled())
            theirs._tqdm_active = False
        yield


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether memory ran out, which torch's backends say only in the words of a `RuntimeError`."""
    return isinstance(error, MemoryError) or any(words in str(error).lower() for words in _OUT_OF_MEMORY)


@contextmanager
def explained(failure: str, remedy: str) -> Iterator[None]:
    """Report whatever a library raises on the user's input. They raise every kind, down to `Exception`."""
    try:
        yield
    except EigenhouseError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            raise EigenhouseError(
                f"{failure}: memory ran out. Try --dtype bfloat16, a shorter --context or fewer --layers."
            ) from error
        cause = " ".join(str(error).strip().partition("\n\n")[0].split())[:300].rstrip(".")
        raise EigenhouseError(f"{failure}: {type(error).__name__}: {cause}. {remedy}") from error
