"""Every activation analyzer in one pass, long contexts, and a model that does not fit."""

import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.measure import Row, isolated, race, seconds
from eigenhouse.ingest import ingest_model

TIMED = "HuggingFaceTB/SmolLM2-135M"
LARGE = "HuggingFaceTB/SmolLM2-1.7B"
EVERY = {"analyzers": "all", "only": "activations", "device": "cpu", "force": True}


def run(scratch: Path) -> Iterator[Row]:
    (ours, forward, scripts), peak = isolated(_race, scratch / "all")
    name = "all activation analyzers on SmolLM2-135M, 8 x 512"
    yield Row(f"{name}, against a forward pass with its loss", ours, forward, at_most=1.5, peak_mb=peak)
    yield Row(f"{name}, against separate scripts", ours, scripts, at_most=1 / 1.5)
    short, long = (isolated(memory_of_pass, scratch, context, 1024)[0] for context in (4096, 32768))
    yield Row("sliding window: memory of the pass at 32k tokens and at 4k", long, short, unit="MB", at_most=8)
    isolated(_large, scratch / "large", None)  # untimed, or the baseline alone would pay for the download
    (whole, _), (streamed, held) = (isolated(_large, scratch / "large", size)[0] for size in (None, "2.5GB"))
    yield Row("SmolLM2-1.7B, 4 x 256, a layer at a time against a whole load", streamed, whole, at_most=1.25)
    yield Row("SmolLM2-1.7B under --max-memory 2.5GB: anonymous memory", held, unit="MB", at_most=2500)


def _watched(source: Any, **options: Any) -> tuple[float, float, float]:
    """Return an ingest's time, and the anonymous memory in MB before it and at its peak."""
    from eigenhouse.ingest.models.running.memory import anonymous_bytes

    seen, done = [anonymous_bytes()], threading.Event()

    def watch() -> None:
        while not done.wait(0.01):
            seen.append(anonymous_bytes())

    threading.Thread(target=watch, daemon=True).start()
    taken = seconds(lambda: ingest_model(source, **options))
    done.set()
    return taken, seen[0] / 1e6, max(seen) / 1e6


def memory_of_pass(scratch: Path, context: int, window: int | None, edit: str | None = None) -> float:
    """Return the MB that every activation analyzer takes, on one sequence with a needle and a tiny model."""
    import numpy as np
    from transformers import MistralConfig, MistralForCausalLM

    sizes = {"hidden_size": 48, "intermediate_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2}
    model = MistralForCausalLM(
        MistralConfig(vocab_size=260, num_hidden_layers=2, sliding_window=window, **sizes)
    )
    np.save(ids := scratch / "long.npy", np.random.default_rng(0).integers(4, 260, (1, context)))
    given: dict[str, Any] = {"warehouse": scratch / f"long-{context}-{window}", "token_ids": ids, **EVERY}
    given["edit"] = edit
    ingest_model(model, context=64, needle=True, **given)
    _, before, peak = _watched(model, needle=True, **given)
    return peak - before


def _large(scratch: Path, size: str | None) -> tuple[float, float]:
    options = {"only": "activations", "device": "cpu", "sequences": 4, "context": 256, "force": True}
    taken, _, peak = _watched(LARGE, warehouse=scratch, model=f"large-{size}", max_memory=size, **options)
    return taken, peak


def _race(scratch: Path) -> list[float]:
    """The scripts are one each for attention, the stream and the loss. They get the PCA for nothing."""
    import torch
    from transformers import AutoModel, AutoModelForCausalLM
    from transformers.utils import logging

    from eigenhouse.ingest import Options
    from eigenhouse.ingest.models.running.inputs import load_tokens
    from eigenhouse.ingest.sources.locate import locate

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    folder = locate(TIMED, None).fetch(weights=True, tokenizer=True)
    batches = torch.from_numpy(load_tokens(folder, Options(sequences=8)).ids).split(1)

    @torch.inference_mode()
    def loss() -> None:
        model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        for ids in batches:
            model(input_ids=ids, labels=ids, use_cache=False)

    @torch.inference_mode()
    def others() -> None:
        body = AutoModel.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
        distance = (torch.arange(512)[:, None] - torch.arange(512)).abs()
        for ids in batches:
            copies = (ids == ids.T).tril(-1)
            for weights in body(input_ids=ids, output_attentions=True, use_cache=False).attentions:
                for kernel in (copies, copies.roll(1, 1), distance):
                    (weights * kernel).sum(-1).mean(-1)
                torch.special.entr(weights).sum(-1).mean(-1)
        body = AutoModel.from_pretrained(folder, dtype=torch.float32)
        states = [
            body(input_ids=ids, output_hidden_states=True, use_cache=False).hidden_states for ids in batches
        ]
        for layer in zip(*states, strict=True):
            torch.linalg.eigvalsh(torch.cat(layer)[:, 1:].flatten(0, 1).double().T.cov())

    ours, forward = race(lambda: ingest_model(TIMED, warehouse=scratch, sequences=8, **EVERY), loss)
    return [ours, forward, forward + seconds(others)]
