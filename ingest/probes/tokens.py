"""From a probe's input to the token ids that a model can be run on."""

from __future__ import annotations

import hashlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from eigenhouse.ingest.models.architectures.running import position_table_length, trained_length
from eigenhouse.ingest.models.running.configs import explained, load_config, quiet
from eigenhouse.ingest.options import Options
from eigenhouse.ingest.probes.identity import (
    ProbeIdentity,
    ProbeInput,
    default_text,
    identify_probe,
    locate_probe,
)
from eigenhouse.ingest.probes.texts import read_pieces
from eigenhouse.ingest.probes.token_ids import Ids, open_ids, unpad
from eigenhouse.ingest.sources.live import LiveModel
from eigenhouse.warehouse.errors import EigenhouseError
from eigenhouse.warehouse.jobs import Finding, ProbeFacts

_MAX_BLOCK = 2**17  # characters tokenized at once; a tokenizer takes about a hundred bytes for each
_AMPLE_CHARACTERS_PER_TOKEN = 8
_MAX_UNKNOWN_SHARE = 0.2
_WITHOUT_TOKENIZER = "Save the model's tokenizer with it (in Python, pass `tokenizer=`), or give --token-ids."


@dataclass(frozen=True, eq=False)
class Tokens:
    """A probe's token ids. Row i has `lengths[i]` tokens, from position 0; what follows is not a token."""

    ids: Ids  # (sequences, context)
    lengths: Ids  # (sequences,)
    identity: ProbeIdentity  # of the input as it was read
    facts: ProbeFacts
    findings: tuple[Finding, ...]


def load_tokens(source: Path | LiveModel, options: Options) -> Tokens:
    """Read the probe, and check it against the model's vocabulary and position table."""
    probe, config = locate_probe(options), load_config(source).get_text_config()
    if options.token_ids is not None and probe.path is not None:
        ids, lengths, findings = unpad(_read_ids(probe.path, probe), config)
        _check_length(int(lengths.max()), config)
    else:
        _check_length(probe.context, config)
        ids, findings = _tokenize(_load_tokenizer(source), probe, options)
        lengths = np.full(len(ids), probe.context)
    if probe.path is not None and identify_probe(options) != probe.identity:
        raise EigenhouseError(f"{probe.path} changed while it was being read. Ingest once it is written.")
    context = int(lengths.max())
    ids, lengths = ids[lengths > 0, :context], lengths[lengths > 0]
    tokens = ids[np.arange(context) < lengths[:, None]]
    _check_vocabulary(tokens, config, probe)
    ids, tokens = ids.astype(np.int64), tokens.astype(np.int64)
    if context > (trained := trained_length(config) or context):
        message = f"The probe's {context:,} tokens are more than the {trained:,} that the model was made for."
        findings.append(Finding("long_context", message))
    facts = ProbeFacts(
        context_length=context,
        n_sequences=len(ids),
        n_tokens=len(tokens),
        input_hash=hashlib.sha256(np.concatenate([lengths, tokens]).astype("<i8").data).hexdigest()[:32],
        source=probe.identity.source,
    )
    return Tokens(ids, lengths, probe.identity, facts, tuple(findings))


def _read_ids(path: Path, probe: ProbeInput) -> Ids:
    ids = open_ids(path)
    if probe.sequences > ids.shape[0] or probe.context > ids.shape[1]:
        raise EigenhouseError(
            f"{path} has {ids.shape[0]} sequences of {ids.shape[1]} tokens, and the probe needs "
            f"{probe.sequences} of {probe.context}. Lower --sequences and --context, or leave them out."
        )
    return np.array(ids[: probe.sequences, : probe.context])


def _check_length(context: int, config: Any) -> None:
    if context < 2:
        raise EigenhouseError(
            "No sequence has two tokens, padding aside, so position never varies. Give longer ones."
        )
    if context > (limit := position_table_length(config) or context):
        raise EigenhouseError(
            f"The context is {context:,} tokens, and this model's position table has {limit:,}. "
            f"Pass --context {limit} or less."
        )


def _check_vocabulary(tokens: Ids, config: Any, probe: ProbeInput) -> None:
    outside = tokens[(tokens < 0) | (tokens >= config.vocab_size)]
    if len(outside):
        raise EigenhouseError(
            f"{probe.identity.source} gives the token id {outside[0]}, outside this model's vocabulary of "
            f"0 to {config.vocab_size - 1}. Make the ids with the model's own tokenizer."
        )


def _load_tokenizer(source: Path | LiveModel) -> Any:
    if isinstance(source, LiveModel):
        tokenizer = source.tokenizer
    else:
        from transformers import AutoTokenizer

        with quiet(), explained(f"Cannot load a tokenizer from {source}", _WITHOUT_TOKENIZER):
            tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False, local_files_only=True)
    # From a folder without tokenizer files, transformers can build one that has only its special tokens.
    if not hasattr(tokenizer, "all_special_ids") or len(tokenizer) <= len(set(tokenizer.all_special_ids)) + 1:
        raise EigenhouseError(
            f"This model has no transformers tokenizer to read text with. {_WITHOUT_TOKENIZER}"
        )
    return tokenizer


def _tokenize(tokenizer: Any, probe: ProbeInput, options: Options) -> tuple[Ids, list[Finding]]:
    """Cut the start of the text into sequences, each framed as the tokenizer frames any text."""
    with quiet(), explained("The model's tokenizer failed", _WITHOUT_TOKENIZER):
        before, after = _frame(tokenizer)
        width = probe.context - len(before) - len(after)
        if width < 1:
            raise EigenhouseError(
                f"The tokenizer's own marks fill a context of {probe.context}. Raise --context."
            )
        needed, found = probe.sequences * width, []
        with closing(read_text(probe, options)) as pieces:
            for block in _blocks(pieces, min(_AMPLE_CHARACTERS_PER_TOKEN * needed + 4096, _MAX_BLOCK)):
                found.append(np.array(tokenizer(block, add_special_tokens=False)["input_ids"], np.int64))
                if sum(map(len, found)) >= needed:
                    break
    stream = np.concatenate([np.zeros(0, np.int64), *found])[:needed]
    if len(stream) < needed:
        fitting = f"--sequences {len(stream) // width}" if len(stream) >= width else "a shorter --context"
        raise EigenhouseError(
            f"{probe.identity.source} has {len(stream):,} tokens, and {probe.sequences} sequences of "
            f"{probe.context} need {needed:,}. Give a longer text, or pass {fitting}."
        )
    ids = np.empty((probe.sequences, probe.context), np.int64)
    ids[:] = [*before, *[0] * width, *after]
    ids[:, len(before) : len(before) + width] = stream.reshape(-1, width)
    unknown = np.mean(stream == tokenizer.unk_token_id)
    message = f"The tokenizer does not know {unknown:.0%} of the probe's tokens."
    return ids, [Finding("unknown_tokens", message)] if unknown > _MAX_UNKNOWN_SHARE else []


def read_text(probe: ProbeInput, options: Options) -> Generator[str]:
    """Yield the probe's text in order. A dataset's documents are parted by a blank line."""
    if options.dataset is not None:
        from eigenhouse.ingest.probes.dataset import read_documents

        yield from (f"{document}\n\n" for document in read_documents(probe, options))
    elif probe.path is not None:
        yield from read_pieces(probe.path)
    else:
        yield default_text()


def _frame(tokenizer: Any) -> tuple[list[int], list[int]]:
    """Return the special tokens that the tokenizer puts before and after a text."""
    bare, framed = (list(tokenizer("a 1", add_special_tokens=marks)["input_ids"]) for marks in (False, True))
    start = next(start for start in range(len(framed) + 1) if framed[start : start + len(bare)] == bare)
    return framed[:start], framed[start + len(bare) :]


def _blocks(pieces: Iterable[str], size: int) -> Iterator[str]:
    """Regroup text into blocks of at most `size` characters, cut before a space where there is one."""
    held = ""
    for piece in pieces:
        held += piece
        while len(held) > size:
            cut = max(held.rfind(" ", size // 2, size), 0) or size
            yield held[:cut]
            held = held[cut:]
    if held:
        yield held
