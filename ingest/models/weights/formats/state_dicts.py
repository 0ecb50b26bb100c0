"""The sets of weights in one training checkpoint, and which of them is read."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from eigenhouse.ingest.models.weights.contents import Contents
from eigenhouse.ingest.models.weights.formats.stand_ins import needs_object, stands_for
from eigenhouse.ingest.models.weights.tensor import Tensor
from eigenhouse.warehouse.basics.errors import EigenhouseError, suggest

STATE_KEYS = ("model", "state_dict", "model_state_dict", "module")
MAX_NESTING = 4
TOP = "top"  # the name of a set that lies under no key
_NO_WEIGHTS = re.compile(r"optim|(?<![a-z])opt(?![a-z])|schedul|rng|scaler|loader|loops", re.IGNORECASE)
_AVERAGE = re.compile(r"(?<![a-z])(ema|swa|shadow)(?![a-z])", re.IGNORECASE)
_AVERAGE_MODULE = re.compile(r"(\w+_)?ema(_\w+|\d*)|swa_model|model_swa")
_PARAMETER = re.compile(r"\.|weight$|^W_")
# An optimizer's state can lie among the weights, in one flat list of names. It is known by the names that
# torch's optimizers give their moments, or by lying under a name for the optimizer.
_MOMENT = re.compile(
    r"(^|[./])((max_)?exp_avg(_sq)?(_row|_col)?|exp_inf|momentum_buffer|square_avg|grad_avg|acc_delta)([./]|$)"
)
_OPTIMIZER = re.compile(r"(^|[./])((\w+_)?optim(izer)?s?(_[0-9]+|_state\w*)?|opt_state)(?=[./])")
# A module of the model may itself be called `optimizer`, and then has parameters of the usual names.
_OWN_PARAMETER = re.compile(r"(?!.*(state|param|master|main|fp32|distributed)).*\.(weight|bias)")

State = Mapping[Any, Any]


def choose_set(
    checkpoint: object, origin: str, choice: str | None, tensor_of: Callable[[str, Any], Tensor | None]
) -> Contents:
    """Return the set of weights that `choice` names or, without one, that under the usual keys.

    `tensor_of` is given each name and value of that set, and returns None for a value that is no tensor.
    """
    if (kind := stands_for(checkpoint)) and not (isinstance(checkpoint, Mapping) and checkpoint):
        raise needs_object(origin, kind)
    if not isinstance(checkpoint, Mapping):
        raise EigenhouseError(
            f"{origin} holds a {type(checkpoint).__name__}, and no matrix by name. Save `model.state_dict()`."
        )
    path, state = _usual(checkpoint)
    state = _without_optimizer(state)
    sets = dict(_sets(checkpoint, (), set()))
    name = ".".join(path) or TOP
    if choice is not None:
        if choice not in sets:
            raise EigenhouseError(
                f"{origin} has no set of weights called {choice!r}. {suggest(choice, sets)}"
            )
        name = choice
    elif name not in sets and not _is_shard_of_vectors(state):
        wrapped = [name for name in sets if name.endswith(STATE_KEYS) and not is_average(name)]
        if len(wrapped) != 1:
            raise _no_state(state, list(sets), origin)
        name = wrapped[0]
    others = (other for other, held in sets.items() if other != name and _is_model(other, held))
    tensors = (tensor_of(str(key), value) for key, value in sets.get(name, state).items())
    return Contents(origin, list(filter(None, tensors)), chosen=name, left_out=tuple(others))


def holds_a_model(value: object) -> bool:
    """Return whether a value is a state dict, or a checkpoint with one under the usual keys."""
    return isinstance(value, Mapping) and _is_model("", _without_optimizer(_usual(value)[1]))


def is_average(name: str) -> bool:
    """Return whether a set of weights is named as a moving average."""
    return bool(_AVERAGE.search(name))


def _without_optimizer(state: State) -> State:
    return {key: value for key, value in state.items() if not _is_optimizer_state(key)}


def _is_optimizer_state(key: object) -> bool:
    if not isinstance(key, str):
        return False
    under = _OPTIMIZER.search(key)
    return bool(_MOMENT.search(key) or (under and not _OWN_PARAMETER.fullmatch(key, under.start())))


def _usual(checkpoint: State) -> tuple[list[str], State]:
    path, state = [], checkpoint
    for _ in range(MAX_NESTING):
        key = next((key for key in STATE_KEYS if isinstance(state.get(key), Mapping) and state[key]), None)
        if key is not None:
            path.append(key)
            state = state[key]
    return path, state


def _sets(held: object, path: tuple[str, ...], seen: set[int]) -> Iterator[tuple[str, State]]:
    """Yield each mapping that has a matrix, by its keys joined with dots."""
    if id(held) in seen or len(path) > MAX_NESTING:  # a pickle can hold one container many times over
        return
    seen.add(id(held))
    name = ".".join(path)
    if isinstance(held, list | tuple):
        held = dict(enumerate(held))
    assert isinstance(held, Mapping)
    if "param_groups" in held:  # an optimizer, whatever its key is called
        return
    held = _without_optimizer(held)
    groups: dict[str, dict[Any, Any]] = {}
    for key, value in held.items():
        # Lightning modules and EMA wrappers keep the average in the same dict, under a prefix.
        prefix, dot, rest = key.partition(".") if isinstance(key, str) else ("", "", "")
        own = not (dot and _AVERAGE_MODULE.fullmatch(prefix))
        groups.setdefault("" if own else prefix, {})[key if own else rest] = value
    if not any(map(_is_matrix, groups.get("", {}).values())):
        groups = {"": dict(held)}
    for prefix, group in groups.items():
        if any(map(_is_matrix, group.values())):
            yield ".".join(filter(None, [name, prefix])) or TOP, group
    # The usual keys go first, so that they name a state dict that is also held under another.
    for key, value in sorted(held.items(), key=lambda item: item[0] not in STATE_KEYS):
        nests = isinstance(key, str | int) and isinstance(value, Mapping | list | tuple)
        if nests and not _NO_WEIGHTS.search(str(key)):
            yield from _sets(value, (*path, str(key)), seen)


def _is_matrix(value: object) -> bool:
    n_axes = getattr(value, "ndim", 0)
    return isinstance(n_axes, int) and n_axes >= 2


def _is_model(name: str, state: State) -> bool:
    """Return whether a set is worth naming, unlike a batch or a confusion matrix that was saved with it."""
    keys = (str(key) for key, value in state.items() if _is_matrix(value))
    return is_average(name) or any(map(_PARAMETER.search, keys))


def _is_shard_of_vectors(state: State) -> bool:
    return all(hasattr(value, "ndim") for value in state.values())


def _no_state(state: State, sets: list[str], origin: str) -> EigenhouseError:
    objects = [kind for key, value in state.items() if (kind := stands_for(value)) and _holds_weights(key)]
    if objects and not sets:
        return needs_object(origin, objects[0])
    keys = ", ".join(f"{key!r:.40}" for key in list(state)[:8]) or "none"
    remedy = "Save the model's state dict in one of those places."
    if sets:
        remedy = f"Pass --weights {' or --weights '.join(f'{name:.60}' for name in sets[:4])}."
    return EigenhouseError(
        f"{origin} has no matrix at the top or under {', '.join(STATE_KEYS[:3])} (its keys: {keys}). {remedy}"
    )


def _holds_weights(key: object) -> bool:
    return key in STATE_KEYS or (isinstance(key, str) and bool(_PARAMETER.search(key)))
