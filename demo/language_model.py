"""A tiny Llama that reads bytes: one run in three phases, as large models have, and a study's short runs."""

import functools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from eigenhouse.ingest.basics.library_calls import quiet
from eigenhouse.ingest.basics.progress import progress
from eigenhouse.ingest.probes.identity import default_text

_LONGEST_CONTEXT = 512
_WARMUP_STEPS = 20


@dataclass(frozen=True)
class Phase:
    """A stretch of training. Steps count from 0 in each, and the rate moves linearly over it."""

    name: str
    context: int
    rates: tuple[float, float]
    saved_steps: tuple[int, ...]


@dataclass(frozen=True)
class Recipe:
    """The size of the model, and how it is trained."""

    n_layers: int
    d_model: int
    tokens_per_step: int
    phases: list[Phase]
    seed: int = 0


def _three_phases(pretrain: tuple[int, ...], anneal: tuple[int, ...], long: tuple[int, ...]) -> list[Phase]:
    return [
        Phase("pretrain", 128, (5e-3, 5e-3), pretrain),
        Phase("anneal", 128, (5e-3, 1e-3), anneal),
        Phase("long-context", _LONGEST_CONTEXT, (1e-3, 2e-4), long),
    ]


_FULL_PHASES = _three_phases((0, 25, 50, 100, 200, 400), (75, 150), (50, 100))
_BRIEF_PHASES = _three_phases((0, 2, 4, 8, 12, 20), (2, 4), (2, 4))
FULL = Recipe(n_layers=4, d_model=64, tokens_per_step=2048, phases=_FULL_PHASES)
BRIEF = Recipe(n_layers=2, d_model=48, tokens_per_step=512, phases=_BRIEF_PHASES)


@functools.cache
def byte_tokenizer() -> Any:
    """Return a tokenizer with one token for each byte, which needs neither training nor a download."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({symbol: index for index, symbol in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return PreTrainedTokenizerFast(tokenizer_object=tokenizer)


def train(folder: Path, recipe: Recipe) -> list[dict[str, Any]]:
    """Train on Python's help pages, and save checkpoints. Return their losses."""
    seen, held_out = _tokens().tensor_split([len(_tokens()) * 19 // 20])
    rows = []
    for model, phase, step, _ in _steps(seen, recipe):
        if step in phase.saved_steps:
            name = f"{phase.name}-step-{step}"
            _save(model, folder / name)
            rows.append(
                {
                    "checkpoint": name,
                    "training_context": phase.context,
                    "train_loss": _score(model, seen, phase.context, recipe),
                    "validation_loss": _score(model, held_out, phase.context, recipe),
                    "long_validation_loss": _score(model, held_out, _LONGEST_CONTEXT, recipe),
                }
            )
    return rows


def train_for_study(folder: Path, rate: float, seed: int, saved: tuple[int, ...]) -> list[dict[str, Any]]:
    """Train one short run, and save its settings and checkpoints. Return its loss at every step."""
    recipe = Recipe(2, 32, 512, [Phase("pretrain", 64, (rate, rate), saved)], seed)
    (folder / "settings.json").write_text(json.dumps({"lr": rate, "seed": seed}), encoding="utf-8")
    rows = []
    for model, _, step, loss in _steps(_tokens(), recipe):
        rows.append({"step": step, "loss": _score(model, _tokens(), 64, recipe) if loss is None else loss})
        if step in saved:
            _save(model, folder / f"step-{step}")
    return rows


@functools.cache
def _tokens() -> torch.Tensor:
    return torch.tensor(byte_tokenizer()(default_text())["input_ids"])


def _save(model: Any, folder: Path) -> None:
    model.save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)


def _untrained(recipe: Recipe) -> Any:
    torch.manual_seed(recipe.seed)
    config = LlamaConfig.from_dict(
        {
            "vocab_size": len(byte_tokenizer()),
            "hidden_size": recipe.d_model,
            "intermediate_size": 3 * recipe.d_model,
            "num_hidden_layers": recipe.n_layers,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "max_position_embeddings": _LONGEST_CONTEXT,
            "bos_token_id": None,
            "eos_token_id": None,
            "use_cache": False,
        }
    )
    return LlamaForCausalLM(config)


def _steps(tokens: torch.Tensor, recipe: Recipe) -> Iterator[tuple[Any, Phase, int, float | None]]:
    """Train a new model, pausing at the start of each phase, and after each step with its loss."""
    done, n_steps = 0, sum(phase.saved_steps[-1] for phase in recipe.phases)
    with torch.random.fork_rng(devices=[]), quiet(), progress("Steps", n_steps) as advance:
        model = _untrained(recipe)
        optimizer = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95), weight_decay=0.1)
        for phase in recipe.phases:
            yield model, phase, 0, None
            (first_rate, last_rate), length = phase.rates, phase.saved_steps[-1]
            windows = tokens.unfold(0, phase.context, 1)
            for step in range(1, length + 1):
                done += 1
                rate = first_rate + (last_rate - first_rate) * step / length
                optimizer.param_groups[0]["lr"] = rate * min(done / _WARMUP_STEPS, 1)
                batch = windows[torch.randint(len(windows), (recipe.tokens_per_step // phase.context,))]
                optimizer.zero_grad()
                loss = model(batch, labels=batch).loss
                loss.backward()
                torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
                optimizer.step()
                advance(1)
                yield model, phase, step, loss.item()


@torch.no_grad()
def _score(model: Any, tokens: torch.Tensor, context: int, recipe: Recipe) -> float:
    """Return the loss, in nats a byte, on four batches spread evenly over `tokens`."""
    windows = tokens.unfold(0, context, context)
    batch = windows[torch.linspace(0, len(windows) - 1, 4 * recipe.tokens_per_step // context).long()]
    return float(model(batch, labels=batch).loss)
