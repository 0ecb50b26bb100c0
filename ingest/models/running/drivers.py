"""How the runner drives a model. `own.py` has the way for models that are not transformers'."""

import copy
import inspect
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import numpy as np
import torch
from torch import Tensor

from eigenhouse.ingest.models.architectures.running import layer_list
from eigenhouse.ingest.models.running.borrowing import restoring
from eigenhouse.ingest.models.running.observer import Inapplicable
from eigenhouse.ingest.models.running.tap import Receive, tapped
from eigenhouse.ingest.probes.tokens import Tokens
from eigenhouse.warehouse.basics.errors import EigenhouseError

_BLOCK_LOGITS = 2**24
_FEWEST_TOKENS = 128  # in a block, since each one reads the whole output head


class Driver:
    """Drives a transformers model."""

    def __init__(self, model: Any) -> None:
        self.model, self.config = model, model.config.get_text_config()
        if self.config.model_type == "gemma3n_text" and _shares_only_through_cache(model):
            raise EigenhouseError(
                "This transformers shares a gemma3n_text model's keys only through its cache, so its later "
                "layers would get wrong numbers. Upgrade transformers, or pass --only weights."
            )

    @property
    def device(self) -> torch.device:
        """Where the model takes its input."""
        return torch.device(self.model.get_input_embeddings().weight.device)

    def layers(self) -> list[Any]:
        """Return the modules that the residual stream passes through, or none if they cannot be found."""
        return layer_list(self.model, self.config)[1]

    def tapped(self, receive: Receive) -> AbstractContextManager[Any]:
        """Return a context in which each attention call goes to `receive`."""
        return tapped(self.model, receive)

    def run(self, ids: Tensor) -> Any:
        """Run the model, without its output head. The first member of the output has a row for each token."""
        body = self.model.base_model
        return body(input_ids=ids, use_cache=False, output_attentions=False, output_hidden_states=False)

    @property
    def has_head(self) -> bool:
        """Whether `run` leaves out an output head, which `logits` runs."""
        return self.model.base_model is not self.model and self.model.get_output_embeddings() is not None

    def check_head(self, tokens: Tokens) -> None:
        """Raise `Inapplicable` unless the model predicts each next token."""
        ids = np.resize(tokens.ids[0, : tokens.lengths[0]], (1, min(tokens.ids.shape[1], 4))).repeat(2, 0)
        ids[1, -1] = (ids[1, -1] + 1) % self.config.vocab_size
        self._check_head(torch.from_numpy(ids).to(self.device))

    def _check_head(self, ids: Tensor) -> None:
        model, name = self.model, f"This {self.config.model_type} model"
        if not self.has_head:
            raise Inapplicable(f"{name} has no output head, so it has no next-token loss.")
        if not model.can_generate() or looks_ahead(self.run(ids)[0]):
            raise Inapplicable(f"{name} is bidirectional, so it has no next-token loss.")

    def logits(self, ids: Tensor, output: Any, first: int = 0) -> Iterator[tuple[int, Tensor]]:
        """Yield the logits from position `first` on, by blocks, with the position that each starts at.

        The model's own `forward` makes them, so any cap or scale is applied. Its body is not run again, but
        is replaced by a function that returns the right part of `output`.
        """
        size = max(logit_tokens(self.config) // len(ids), 1)
        for start in range(first, ids.shape[1], size):
            span = slice(start, start + size)
            yield start, self._head(ids[:, span], output[0][:, span], output)

    def logits_of(self, states: Tensor, output: Any) -> Tensor:
        """Return the logits of some tokens alone, given their rows of the first member of `output`."""
        ids = torch.zeros(1, len(states), dtype=torch.long, device=self.device)
        return self._head(ids, states[None], output)[0]

    def _head(self, ids: Tensor, states: Tensor, output: Any) -> Tensor:
        block = copy.copy(output)
        block.last_hidden_state = states
        answers, body = [block], self.model.base_model
        with ExitStack() as stack:
            for module in {body, getattr(body, "decoder", body)}:  # OPT calls its body's decoder
                stack.enter_context(restoring(module))
                module.forward = lambda *_, **__: answers.pop()
                module._forward_hooks, module._forward_pre_hooks = {}, {}  # they already ran with the body
            logits: Tensor = self.model(input_ids=ids, use_cache=False).logits
        if answers or logits.shape[:-1] != ids.shape:
            raise Inapplicable(f"This {self.config.model_type} model has no head that gives logits by token.")
        return logits


def _shares_only_through_cache(model: Any) -> bool:
    borrowing = (module for module in model.modules() if getattr(module, "is_kv_shared_layer", False))
    return any("shared_kv_states" not in inspect.signature(type(m).forward).parameters for m in borrowing)


def logit_tokens(config: Any) -> int:
    """Return how many tokens' logits are made at once."""
    return int(max(_BLOCK_LOGITS // config.vocab_size, _FEWEST_TOKENS))


def looks_ahead(output: Tensor) -> bool:
    """Return whether two sequences that differ only in their last token differ in an earlier output."""
    first, second = output[:, :-1].float()
    return bool(
        (first - second).abs().max() > max(4 * torch.finfo(output.dtype).eps, 1e-5) * first.abs().max()
    )
