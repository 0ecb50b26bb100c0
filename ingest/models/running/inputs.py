"""The token ids that one model can be run on."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np

from eigenhouse.ingest.basics.library_calls import explained, quiet
from eigenhouse.ingest.basics.options import ModelOptions
from eigenhouse.ingest.models.architectures.running import position_table_length, trained_length
from eigenhouse.ingest.models.live import LiveModel
from eigenhouse.ingest.models.running.configs import load_config
from eigenhouse.ingest.probes.identity import ProbeInput, identify_probe, locate_probe
from eigenhouse.ingest.probes.needle import hide_needles
from eigenhouse.ingest.probes.repeated import repeated_ids
from eigenhouse.ingest.probes.task import read_task
from eigenhouse.ingest.probes.token_ids import Ids, open_ids, unpad
from eigenhouse.ingest.probes.tokens import WITHOUT_TOKENIZER, Scoring, Tokens, load_tokenizer, tokenize
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.storage.jobs import Finding, ProbeFacts


def load_tokens(source: Path | LiveModel, options: ModelOptions) -> Tokens:
    """Read the probe, and check it against the model's vocabulary and position table."""
    probe, config = locate_probe(options), load_config(source, options.stack).get_text_config()
    column = scoring = None
    if options.token_ids is not None and probe.path is not None:
        ids, lengths, findings = unpad(_read_ids(probe.path, probe), config)
        _check_length(int(lengths.max()), config)
    elif options.task is not None and probe.path is not None:
        ids, lengths, scoring, findings = read_task(tokenizer_of(source), probe.path, options.sequences)
        _check_task(lengths, scoring, config, probe)
    else:
        _check_length(probe.context, config)
        ids, findings, column = (
            (repeated_ids(probe, config), [], None)
            if options.repeated_tokens
            else tokenize(tokenizer_of(source), probe, options)
        )
        lengths = np.full(len(ids), ids.shape[1])
        _check_length(ids.shape[1], config)
    if probe.path is not None and identify_probe(options) != probe.identity:
        raise EigenhouseError(f"{probe.path} changed while it was being read. Ingest once it is written.")
    context = int(lengths.max())
    if context - options.skip_first < 2:
        raise EigenhouseError(
            f"--skip-first {options.skip_first} leaves fewer than two of the probe's {context} positions. "
            f"Give {context - 2} or less."
        )
    ids, lengths = ids[lengths > 0, :context], lengths[lengths > 0]
    is_token = np.arange(context) < lengths[:, None]
    _check_vocabulary(ids[is_token], config, probe)
    ids = ids.astype(np.int64)
    if options.needle:
        scoring = hide_needles(ids, lengths, config)
    tokens = ids[is_token]
    if context > (trained := trained_length(config) or context):
        message = f"The probe's {context:,} tokens are more than the {trained:,} that the model was made for."
        findings.append(Finding("long_context", message))
    hashed = np.concatenate([lengths, tokens])
    if options.skip_first:
        # Results that skip different positions cannot be compared, so they count as having different inputs.
        hashed = np.append(hashed, -options.skip_first)
    if scoring is not None:
        parts = (scoring.first, scoring.wrong, scoring.corrupted)
        hashed = np.concatenate([hashed, *(part.ravel() for part in parts if part is not None)])
    facts = ProbeFacts(
        context_length=context,
        n_sequences=len(ids),
        n_tokens=len(tokens),
        input_hash=hashlib.sha256(hashed.astype("<i8").data).hexdigest()[:32],
        source=probe.identity.source,
        dataset_column=column,
    )
    return Tokens(ids, lengths, probe.identity, facts, tuple(findings), options.skip_first, scoring)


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


def _check_task(lengths: Ids, scoring: Scoring, config: Any, probe: ProbeInput) -> None:
    if lengths.max() > (limit := position_table_length(config) or lengths.max()):
        raise EigenhouseError(
            f"Row {lengths.argmax() + 1} of {probe.path} has {lengths.max():,} tokens, and this model's "
            f"position table has {limit:,}. Shorten it, or leave it out."
        )
    for other_ids in (scoring.wrong, scoring.corrupted):
        if other_ids is not None:
            _check_vocabulary(other_ids, config, probe)


def _check_vocabulary(tokens: Ids, config: Any, probe: ProbeInput) -> None:
    outside = tokens[(tokens < 0) | (tokens >= config.vocab_size)]
    if len(outside):
        raise EigenhouseError(
            f"{probe.identity.source} gives the token id {outside[0]}, outside this model's vocabulary of "
            f"0 to {config.vocab_size - 1}. Make the ids with the model's own tokenizer."
        )


def tokenizer_of(source: Path | LiveModel) -> Any:
    """Return the tokenizer that came with a model, or refuse."""
    if isinstance(source, LiveModel):
        tokenizer = source.text_reader
    else:
        with quiet(), explained(f"Cannot load a tokenizer from {source}", WITHOUT_TOKENIZER):
            tokenizer = load_tokenizer(source)
    # From a folder without tokenizer files, transformers can build one that has only its special tokens.
    if not hasattr(tokenizer, "all_special_ids") or len(tokenizer) <= len(set(tokenizer.all_special_ids)) + 1:
        raise EigenhouseError(
            f"This model has no transformers tokenizer to read text with. {WITHOUT_TOKENIZER}"
        )
    return tokenizer
