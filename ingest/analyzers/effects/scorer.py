"""The score of a model under edits: exactly, by running it, or as an estimate, from one backward pass."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from eigenhouse.ingest.analyzers.effects.resuming import recording, replaying
from eigenhouse.ingest.analyzers.interface import Subject
from eigenhouse.ingest.basics.edits import Head, Heads
from eigenhouse.ingest.basics.library_calls import is_out_of_memory
from eigenhouse.ingest.basics.options import memory_budget
from eigenhouse.ingest.basics.progress import progress
from eigenhouse.ingest.math.arrays import Doubles
from eigenhouse.ingest.models.architectures.running import scales_with_length
from eigenhouse.ingest.models.running import memory
from eigenhouse.ingest.models.running.drivers import logit_tokens
from eigenhouse.ingest.models.running.editor import Editor
from eigenhouse.ingest.models.running.runner import choose_layers, running
from eigenhouse.ingest.models.running.tap import Attention
from eigenhouse.ingest.probes.token_ids import Ids

_SHARE_OF_ROOM = 0.6  # for what one pass keeps, since the pass itself needs memory too


class NoRoom(Exception):
    """The backward pass does not fit in memory, even for one sequence."""


class Scores(NamedTuple):
    """Sums over the scored tokens of each sequence. Along the first axis come no edit, then each set."""

    totals: Doubles  # (1 + sets, sequences)
    n_right: Doubles  # like `totals`
    n_scored: Ids  # (sequences,)


@contextmanager
def scoring(subject: Subject, announce: Callable[[float], None]) -> Iterator[Scorer]:
    """Yield the subject's scorer, with its model borrowed. Its jobs share what the scorer has found."""
    with running(subject.model, gradients=True) as driver, torch.inference_mode(False), torch.no_grad():
        for parameter in subject.model.parameters():
            parameter.requires_grad_(False)  # so that a backward pass keeps nothing for them
        if Scorer not in subject._kept:
            driver.check_head(subject.tokens)
            subject._kept[Scorer] = Scorer(subject._editor(driver), subject)
        scorer: Scorer = subject._kept[Scorer]
        scorer.announce = announce
        yield scorer


class Scorer:
    """Runs one model on one probe, as often as it is asked to."""

    def __init__(self, editor: Editor, subject: Subject) -> None:
        self.editor, self.tokens, self._driver = editor, editor.tokens, editor.driver
        self._budget = memory_budget(subject.options)
        self._forward_tokens = subject._placement.forward_tokens
        self._wrong = self.tokens.scoring.wrong if self.tokens.scoring else None
        chosen = choose_layers(self._driver.config, subject.options.layers)
        self.shapes = {layer: shape for layer, shape in editor.shapes.items() if layer in chosen}
        self.announce: Callable[[float], None] = lambda _: None
        self._advance: Callable[[int], None] = lambda _: None
        self._backs_one_at_a_time = False

    @contextmanager
    def working(self, n_passes: float) -> Iterator[None]:
        """Say how many passes over the probe the block will take, and show how far it is."""
        self.announce(n_passes)
        with progress("Editing heads", round(n_passes * self.tokens.lengths.sum())) as self._advance:
            yield

    def exact(self, kind: str, sets: Sequence[Heads], sequences: Ids) -> Scores:
        """Run the sequences without the edit, and then with it on each set of heads in turn."""
        totals, n_right = np.zeros((2, 1 + len(sets), len(self.tokens.ids)))
        union = None if None in sets else frozenset[Head]().union(*filter(None, sets))
        for rows in self.editor.batches(sequences):
            ids, own = self._needed_ids(rows), self.editor.own_edits(rows)
            edit = self.editor.prepare(kind, union, rows)
            layers = self._skippable if self._has_room_to_record(ids) else []
            with recording(layers) as outputs:
                totals[0, rows], n_right[0, rows] = self._summed(self.editor.run(ids, own), rows)
            n_copies = max((self._forward_tokens or self.editor.batch_tokens) // ids.size, 1)
            for first, members in _by_first_layer(sets, len(layers), n_copies):
                with replaying(layers[:first], outputs, len(members)):
                    edits = [*own, edit._replace(sets=[sets[member] for member in members])]
                    output = self.editor.run(np.tile(ids, (len(members), 1)), edits, first_layer=first)
                at = np.ix_(members + 1, rows)
                found = self._summed(output, np.tile(rows, len(members)))
                totals[at], n_right[at] = found.reshape(2, len(members), -1)
                self._advance(ids.size * len(members))
            self._advance(ids.size)
        return Scores(totals[:, sequences], n_right[:, sequences], self._n_scored(sequences))

    def estimates(
        self, kind: str, sequences: Ids, edited: Heads = frozenset(), *, by_kv_head: bool = False
    ) -> tuple[Doubles, Doubles]:
        """Return `first_order` and `estimate` of each head in order, given that some are `edited` already."""
        sums: Any = 0
        for rows in self.editor.batches(sequences):
            sums += self._slopes_that_fit(kind, rows, edited, by_kv_head)
            self._advance(2 * self.editor.ids(rows).size)
        first_order, squares = sums / self._n_scored(sequences).sum()
        # Only the loss gets a second-order term. A difference of two logits is estimated to first order.
        curvature = 0.5 if self._wrong is None else 0.0
        return first_order, first_order + curvature * squares

    def _slopes_that_fit(self, kind: str, rows: Ids, edited: Heads, by_kv_head: bool) -> Any:
        if len(rows) == 1 or not self._backs_one_at_a_time:
            try:
                return self._slopes(kind, rows, edited, by_kv_head)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            if len(rows) == 1:
                raise NoRoom
            self._backs_one_at_a_time = True
        return sum(self._slopes_that_fit(kind, one, edited, by_kv_head) for one in rows[:, None])

    def _slopes(self, kind: str, rows: Ids, edited: Heads, by_kv_head: bool) -> Doubles:
        """Return the sums of `p` and of its square. `p` is the score's slope along the edit at one token."""
        own, everywhere = self.editor.own_edits(rows), self.editor.prepare(kind, None, rows)
        dials: dict[int, Tensor] = {}

        def add_dial(layer: int, seen: Attention) -> Tensor | None:
            # At 0 a dial leaves a head's output at one token alone, and at 1 it would make the whole edit.
            if layer not in self.shapes:
                return None
            z = seen.z  # it is computed when it is first asked for, which must be with gradients
            with torch.no_grad():
                change = self.editor.apply([*own, everywhere], layer, seen.unedited or seen).z.float() - z
            dials[layer] = change.new_zeros(*change.shape[:-1], 1).requires_grad_()
            return z + (dials[layer] * change).to(z.dtype)

        with torch.enable_grad(), memory.keeping_within(self._driver.model, self._budget, _SHARE_OF_ROOM):
            edits = [*own, everywhere._replace(sets=[edited])]
            output = self.editor.run(self.editor.ids(rows), edits, add_dial)
        with torch.enable_grad():
            states, gradients = self._states(output, rows), list[Tensor]()
            for block, at in self._blocks(states.detach(), rows):
                scores, _ = self._scores(block.requires_grad_(), output, at)
                gradients += torch.autograd.grad(scores.sum(), block)
            slopes = torch.autograd.grad(states, list(dials.values()), torch.cat(gradients))
        found = []
        for layer, p in zip(dials, slopes, strict=True):
            p = p.unflatten(1, (self.shapes[layer].n_kv_heads if by_kv_head else p.shape[1], -1)).sum(2)
            found.append(torch.stack([p, p.square()]).cpu().double().sum((1, 3, 4)))
        return torch.cat(found, 1).numpy()

    def _summed(self, output: Any, rows: Ids) -> Doubles:
        """Return each sequence's summed score, and how many of its scored tokens are predicted."""
        sums = np.zeros((2, len(rows)))
        for block, at in self._blocks(self._states(output, rows), rows):
            scores, logits = self._scores(block, output, at)
            is_right = logits.argmax(-1).cpu() == at.right if at.wrong is None else scores < 0
            for total, values in zip(sums, (scores, is_right), strict=True):
                total += np.bincount(at.in_batch, values.cpu().numpy(), len(rows))
        return sums

    def _states(self, output: Any, rows: Ids) -> Tensor:
        """Return what the model's body gave just before each scored token."""
        index, positions = self.tokens.is_scored(rows).nonzero()
        states: Tensor = output[0][index, positions - 1]
        return states

    def _blocks(self, states: Tensor, rows: Ids) -> Iterator[tuple[Tensor, _Scored]]:
        index, positions = self.tokens.is_scored(rows).nonzero()
        size = logit_tokens(self._driver.config)
        for part in (slice(start, start + size) for start in range(0, len(states), size)):
            sequences = rows[index[part]]
            right = torch.from_numpy(self.tokens.ids[sequences, positions[part]])
            wrong = None if self._wrong is None else torch.from_numpy(self._wrong[sequences])
            yield states[part], _Scored(index[part], right, wrong)

    def _scores(self, states: Tensor, output: Any, at: _Scored) -> tuple[Tensor, Tensor]:
        """Return the score of each of some tokens, and their logits."""
        logits = self._driver.logits_of(states, output).float()
        if at.wrong is None:
            return functional.cross_entropy(logits, at.right.to(logits.device), reduction="none"), logits
        each = torch.arange(len(logits))
        return logits[each, at.wrong] - logits[each, at.right], logits

    def _n_scored(self, sequences: Ids) -> Ids:
        return np.asarray(self.tokens.is_scored(sequences).sum(1))

    def _needed_ids(self, rows: Ids) -> Ids:
        """Return the ids before the last scored token, unless a shorter input would change the rotation."""
        if scales_with_length(self._driver.config):
            return self.editor.ids(rows)
        return self.editor.ids(rows)[:, : self.tokens.is_scored(rows).nonzero()[1].max(initial=2)]

    def _has_room_to_record(self, ids: Ids) -> bool:
        config = self._driver.config
        needed = 4 * ids.size * config.num_hidden_layers * getattr(config, "hidden_size", 0)
        return bool(needed < _SHARE_OF_ROOM * memory.room(self._driver.device, self._budget))

    @functools.cached_property
    def _skippable(self) -> list[Any]:
        """The model's layers, or an empty list if replaying their recorded outputs changes the result.

        That happens where layers hand on more than the residual stream, such as keys that later ones share.
        """
        layers, ids = self._driver.layers() or [], self.editor.ids(np.zeros(1, np.int64))[:, :4]
        with recording(layers) as outputs:
            expected = self.editor.run(ids, ())[0].float()
        if len(outputs) != len(layers):
            return []
        self.editor.run(ids[:, ::-1].copy(), ())  # so that whatever a layer keeps for later is out of date
        tolerance = max(1e-4, 8 * torch.finfo(self._driver.model.dtype).eps) * expected.abs().max()
        for first in {len(layers) // 2, len(layers) - 1}:
            try:
                with replaying(layers[:first], outputs, 2):
                    found = self.editor.run(np.tile(ids, (2, 1)), ())[0].float()
                if not (found - expected).abs().max() <= tolerance:
                    return []
            except Exception:  # each family raises its own error when a skipped layer has left it nothing
                return []
        return layers


class _Scored(NamedTuple):
    """Some scored tokens."""

    in_batch: Ids  # the place of each one's sequence in the batch
    right: Tensor  # the token
    wrong: Tensor | None  # the token that it is set against


def _by_first_layer(sets: Sequence[Heads], n_skippable: int, size: int) -> Iterator[tuple[int, Ids]]:
    """Yield a layer, and the numbers of at most `size` sets whose run can begin there."""
    members = defaultdict(list)
    for number, heads in enumerate(sets):
        members[min(min(heads)[0] if heads else 0, n_skippable)].append(number)
    for first, numbers in members.items():
        yield from zip(itertools.repeat(first), np.array_split(numbers, -(-len(numbers) // size)))
