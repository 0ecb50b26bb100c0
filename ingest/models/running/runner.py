"""Sending a probe through a model once, and telling its observers what passes."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from eigenhouse.ingest.basics.library_calls import explained, quiet
from eigenhouse.ingest.basics.progress import progress
from eigenhouse.ingest.models.architectures.running import attention_layers
from eigenhouse.ingest.models.running.batches import Batch, join_batches, make_batches
from eigenhouse.ingest.models.running.borrowing import borrowed, forward_hooks
from eigenhouse.ingest.models.running.configs import WEIGHTS_ALONE
from eigenhouse.ingest.models.running.drivers import Driver
from eigenhouse.ingest.models.running.editor import Editor
from eigenhouse.ingest.models.running.linear import fast_linear_layers
from eigenhouse.ingest.models.running.memory import keep_freed_memory
from eigenhouse.ingest.models.running.observer import Inapplicable, Observer
from eigenhouse.ingest.models.running.own import OwnDriver, driver_of
from eigenhouse.ingest.models.running.tap import Attention, Stop
from eigenhouse.warehouse.basics.errors import EigenhouseError

_SIGHTS = ("residual", "attention", "logits")  # in the order in which a layer shows them
_Around = Callable[[Observer], AbstractContextManager[Any]]


@contextmanager
def running(model: Any, *, gradients: bool = False) -> Iterator[Driver]:
    """Yield a driver for the model, which is left as it was. Its failures become messages."""
    driver = driver_of(model)
    keep_freed_memory()
    failure = f"Cannot run this {driver.config.model_type} model"
    with (
        quiet(),
        explained(failure, f"Check the probe, or {WEIGHTS_ALONE}."),
        borrowed(model, gradients=gradients),
        fast_linear_layers(model),
    ):
        yield driver


def run_probe(
    editor: Editor,
    layers: Sequence[int] | None,
    observers: Sequence[Observer],
    *,
    optional: Sequence[Observer] = (),
    forward_tokens: int | None = None,
    around: _Around = nullcontext,
) -> dict[int, str]:
    """Run the model as far as the observers need. They see all of `layers`, or none.

    Those of them that are `optional` may turn out not to apply, and the reason is returned by their `id`.
    `forward_tokens` is how many tokens one forward pass takes, where that is not the device's usual number.
    `around(observer)` gives a context for each call of one of the observer's methods.
    """
    run, tokens = _Run(editor, layers, observers, optional, around), editor.tokens
    with ExitStack() as watching, progress("Running the probe", int(tokens.lengths.sum())) as advance:
        run.prepare(watching)
        for joined in join_batches(make_batches(tokens, editor.batch_tokens), forward_tokens or 0):
            run.forward(joined)
            advance(sum(batch.ids.size for batch in joined))
    return run.dropped


class _Run:
    """Sorts what each forward pass shows into layers, and checks that nothing is missing."""

    def __init__(
        self,
        editor: Editor,
        layers: Sequence[int] | None,
        observers: Sequence[Observer],
        optional: Sequence[Observer],
        around: _Around,
    ) -> None:
        self._editor, self._driver, self._config = editor, editor.driver, editor.driver.config
        self._all, self._optional = observers, optional
        self.dropped: dict[int, str] = {}
        self._observers = {sight: [o for o in observers if _overrides(o, sight)] for sight in _SIGHTS}
        self._runs_whole = any(map(_needs_whole_pass, observers))
        self._around, self._is_aside = around, False
        self._attending, depth = attention_layers(self._config), self._config.num_hidden_layers
        chosen = choose_layers(self._config, layers)
        self._wanted = {
            # With the last layer comes the stream that leaves it.
            "residual": [*chosen, depth] if depth - 1 in chosen else chosen,
            "attention": [layer for layer in self._attending if layer in chosen],
            "logits": [depth],
        }
        # Some models go through their layers a second time after the last one. Only a forward pass that runs
        # to the end shows that, so the first one does if the last attending layer is chosen.
        self._may_loop = max(chosen) >= max(self._attending, default=0)
        if self._observers["attention"] and not self._wanted["attention"]:
            raise EigenhouseError(
                f"None of the chosen layers of this {self._config.model_type} model attends; those that "
                f"do are {self._attending}. Change --layers, or {WEIGHTS_ALONE}."
            )

    def prepare(self, stack: ExitStack) -> None:
        """Find out what the model can show, and hook it for as long as `stack` lasts."""
        if self._observers["logits"]:
            with self._dropping(self._observers["logits"]):
                self._driver.check_head(self._editor.tokens)
        hooks_before = {key for hooks in forward_hooks(self._driver.model) for key in hooks}
        for observer in self._all:
            with self._around(observer):
                stack.enter_context(observer.watching())
        for hooks in forward_hooks(self._driver.model):
            for key in hooks.keys() - hooks_before:
                hooks[key] = functools.partial(self._call_own_hook, hooks[key])
        modules = self._driver.layers() if self._observers["residual"] else []
        for layer, module in enumerate(modules):
            hook = functools.partial(self._enter, layer)
            stack.enter_context(module.register_forward_pre_hook(hook, with_kwargs=True))
        for module in modules[-1:]:
            stack.enter_context(module.register_forward_hook(self._leave))

    def forward(self, batches: list[Batch]) -> None:
        ends = np.cumsum([0, *(len(batch.ids) for batch in batches)]).tolist()
        self._parts = [(slice(*span), b) for span, b in zip(itertools.pairwise(ends), batches, strict=True)]
        if not self._runs_whole and not any(self._observers.values()):
            return
        rows = np.concatenate([batch.sequences for batch in batches])
        # Preparing an edit may run the model, and no observer must take that run for the probe's own.
        self._is_aside = True
        ids, edits = self._editor.ids(rows), self._editor.own_edits(rows)
        self._is_aside = False
        self._shape, self._streamed, output = ids.shape, list[int](), None
        # Only a whole pass shows that every edit was made.
        self._may_stop = not (self._runs_whole or edits or self._may_loop)
        self._may_loop = False
        with suppress(Stop):
            output = self._editor.run(ids, edits, self.receive if self._observers["attention"] else None)
        called = self._editor.called
        if self._observers["attention"] and (
            called != self._attending[: len(called)] or self._wanted["attention"][-1] not in called
        ):
            raise self._editor.unsupported()
        if self._observers["residual"] and self._wanted["residual"][-1] not in self._streamed:
            self._drop(self._observers["residual"], self._no_stream())
        on_device = torch.from_numpy(ids).to(self._driver.device)
        if self._observers["logits"]:
            first = 0 if self._runs_whole else min(one._first_logit for one in self._observers["logits"])
            with self._dropping(self._observers["logits"]):
                for start, logits in self._driver.logits(on_device, output, first):
                    self._show("logits", start, logits.__getitem__)
        elif self._runs_whole and self._driver.has_head:
            with suppress(Inapplicable):
                for _ in self._driver.logits(on_device, output):
                    pass  # for hooks on the output head

    def receive(self, layer: int, seen: Attention) -> None:
        # Layers that are numbered by their order need one whole pass, to show that there is a call for each.
        is_numbered = getattr(seen.module, "layer_idx", None) is not None
        self._may_stop &= is_numbered or isinstance(self._driver, OwnDriver)
        if layer in self._wanted["attention"]:
            self._show("attention", layer, seen.part if len(self._parts) > 1 else lambda _: seen)
        self.reached("attention", layer)

    def reached(self, sight: str, layer: int) -> None:
        """End the forward pass, if nobody needs anything that comes later."""
        needed = [(self._wanted[s][-1], order) for order, s in enumerate(_SIGHTS) if self._observers[s]]
        if self._may_stop and all(point <= (layer, _SIGHTS.index(sight)) for point in needed):
            raise Stop

    def _enter(self, layer: int, _module: Any, given: Any, named: Any) -> None:
        self._stream(layer, given[0] if given else named.get("hidden_states", named.get("x")))

    def _leave(self, _module: Any, _given: Any, output: Any) -> None:
        self._stream(
            self._config.num_hidden_layers, output[0] if isinstance(output, tuple | list) else output
        )

    def _stream(self, layer: int, stream: Any) -> None:
        if self._is_aside or not self._observers["residual"]:
            return None
        is_one = isinstance(stream, Tensor) and stream.shape[:-1] == self._shape
        if not is_one or layer != len(self._streamed):
            return self._drop(self._observers["residual"], self._no_stream())
        self._streamed.append(layer)
        if layer in self._wanted["residual"]:
            self._show("residual", layer, stream.__getitem__)
        return self.reached("residual", layer)

    def _show(self, sight: str, place: int, part: Callable[[slice], Any]) -> None:
        for sequences, batch in self._parts:
            shown = part(sequences)
            for observer in self._observers[sight]:
                self._is_aside = True
                with self._dropping([observer]), self._around(observer):
                    getattr(observer, sight)(place, shown, batch)
                self._is_aside = False

    def _call_own_hook(self, hook: Callable[..., Any], *given: Any) -> Any:
        """Call an observer's own hook, unless an observer or an edit is running modules outside the pass."""
        return None if self._is_aside else hook(*given)

    @contextmanager
    def _dropping(self, observers: list[Observer]) -> Iterator[None]:
        try:
            yield
        except Inapplicable as reason:
            self._drop(observers, reason)

    def _drop(self, observers: list[Observer], reason: Inapplicable) -> None:
        if any(observer not in self._optional for observer in observers):
            raise reason
        self.dropped |= dict.fromkeys(map(id, observers), str(reason))
        self._observers = {s: [o for o in held if o not in observers] for s, held in self._observers.items()}

    def _no_stream(self) -> Inapplicable:
        return Inapplicable(
            f"This {self._config.model_type} model does not pass one vector for each token once through a "
            "list of layers, so it has no residual stream to measure."
        )


def _overrides(observer: Observer, method: str) -> bool:
    return getattr(type(observer), method) is not getattr(Observer, method)


def _needs_whole_pass(observer: Observer) -> bool:
    """Return whether an observer has hooks of its own, which may be anywhere in the model."""
    if _overrides(observer, "watching"):
        return observer._hooks_need_whole_pass
    return not any(_overrides(observer, sight) for sight in _SIGHTS)


def choose_layers(config: Any, layers: Sequence[int] | None) -> list[int]:
    """Return the layers of `--layers`, or all."""
    if layers and max(layers) >= config.num_hidden_layers:
        raise EigenhouseError(
            f"--layers names layer {max(layers)}, and this model has {config.num_hidden_layers}. "
            f"Choose from 0-{config.num_hidden_layers - 1}."
        )
    return list(layers or range(config.num_hidden_layers))
