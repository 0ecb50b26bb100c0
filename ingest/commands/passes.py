"""Choosing what to run on a checkpoint, and what to call the model that it gives."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from eigenhouse.ingest.analyzers.effects import Effects
from eigenhouse.ingest.analyzers.interface import Analyzer, shares_the_pass
from eigenhouse.ingest.analyzers.options import Options, analyzers_of, optional_analyzers
from eigenhouse.ingest.analyzers.registry import DEFAULT_ANALYZERS
from eigenhouse.ingest.basics.edits import is_query
from eigenhouse.ingest.basics.progress import log
from eigenhouse.ingest.models.live import LiveModel
from eigenhouse.ingest.probes.identity import ProbeIdentity, identify_probe
from eigenhouse.ingest.sources.base import Source
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.storage.jobs import JobKey, fingerprint

_MOST_HEADS_NAMED = 6


class Pass(NamedTuple):
    """One set of options, with the analyzers that it chooses and the probe that it names."""

    options: Options
    analyzers: Sequence[Analyzer]  # those that need the probe come first, so that a bad one stores nothing
    probe: ProbeIdentity | None
    is_probe_optional: bool = False  # nobody asked for it, so if it cannot be run the weights are enough

    @property
    def probe_name(self) -> str | None:
        return None if self.probe is None else self.options.probe or self.probe.name

    def keys(self, model: str | None, checkpoint: str | None) -> dict[JobKey, Analyzer]:
        probes = {"weights": None, "activations": self.probe_name}
        return {JobKey(model, checkpoint, one.name, probes[one.needs]): one for one in self.analyzers}


def make_pass(source: Source, options: Options) -> Pass:
    """Choose what can be run on `source`. Checkpoints that are equally runnable may share the answer."""
    named = analyzers_of(options)
    chosen = [analyzer for analyzer in named if options.only in (None, analyzer.needs)]
    if not chosen:
        names = [analyzer.name for analyzer in named]
        raise EigenhouseError(f"None of the analyzers {names} is left to run. Change --only or --analyzer.")
    on_weights = [analyzer for analyzer in chosen if analyzer.needs == "weights"]
    on_probe = [part for one in chosen if one.needs == "activations" for part in _parts(one, options)]
    unnamed = {*DEFAULT_ANALYZERS, *optional_analyzers(options.analyzers)}
    if options.edit:
        _check_edited(chosen, unnamed)
        on_weights = []  # an edit changes no weight, so their results would repeat the unedited model's
    obstacle = _obstacle(source, options) if source.runnable and on_probe else None
    if source.runnable and obstacle is None:
        return Pass(options, on_probe + on_weights, identify_probe(options) if on_probe else None)
    inputs = (options.text, options.dataset, options.token_ids, options.repeated_tokens, options.task)
    given_probe = any((*inputs, options.probe, options.pre_rope, options.skip_first, options.needle))
    asked = any(given_probe or analyzer.name not in unnamed for analyzer in on_probe)
    if isinstance(source, LiveModel) and source.is_own and on_probe and options.random_init is None:
        is_probe_optional = not asked and bool(on_weights)
        if not is_probe_optional or source.text_reader is not None:
            return Pass(options, on_probe + on_weights, identify_probe(options), is_probe_optional)
    if asked or not on_weights or options.random_init is not None:
        if obstacle is not None:
            raise EigenhouseError(
                f"{source.origin} cannot be run on a probe of tokens: {obstacle}. "
                "Measure the stored weights alone with --only weights."
            )
        raise EigenhouseError(
            f"{source.origin} cannot be run: it is not a transformers model with a config.json"
            f"{f', or --weights {options.weights} is not that model' if options.weights else ''}. "
            "Give such a folder, or measure the stored weights alone with --only weights."
        )
    if obstacle is not None:
        log.info("Only the weights of %s are measured, because %s.", source.name, obstacle)
    return Pass(options, on_weights, None)


def _parts(analyzer: Analyzer, options: Options) -> list[Analyzer]:
    """Return an analyzer for each job that one analyzer gives on a probe."""
    return [*analyzer.parts(options)] if isinstance(analyzer, Effects) else [analyzer]


def _check_edited(chosen: Sequence[Analyzer], unnamed: set[str]) -> None:
    for analyzer in chosen:
        if analyzer.needs == "weights":
            if analyzer.name not in unnamed or all(one.needs == "weights" for one in chosen):
                raise EigenhouseError(
                    f"An edit changes no weight, so {analyzer.name} would not see it. Leave out --edit."
                )
        elif not (shares_the_pass(analyzer) or isinstance(analyzer, Effects)):
            raise EigenhouseError(
                f"The analyzer {analyzer.name} runs the model itself, so it would not see the edit. Give it "
                "`observe` in place of `analyze`, or run it without --edit."
            )


def _obstacle(source: Source, options: Options) -> str | None:
    if options.stack is None and not source.may_take_no_tokens:
        return None
    from eigenhouse.ingest.models.architectures.stacks import takes_no_tokens

    with suppress(EigenhouseError):  # a bad config is its checkpoint's failure, once that is read
        return takes_no_tokens(source.config(), options.stack)
    return None


def default_model_name(source_name: str, options: Options) -> str:
    """Return the name for a model that was given none.

    It is the source's name, with a suffix for each of `--weights`, `--stack`, `--random-init` and `--edit`.
    """
    chosen = options.weights and re.sub(r"[^\w.-]+", "-", options.weights)
    untrained = None if options.random_init is None else f"random-{options.random_init}"
    edits = map(_edit_name, options.edit)
    return "-".join(filter(None, [source_name, chosen, options.stack, untrained, *edits]))


def _edit_name(edit: str) -> str:
    kind, heads = edit.split(":", 1)
    is_long = is_query(heads) or heads.count(",") >= _MOST_HEADS_NAMED
    return re.sub("[=,]", "-", f"{kind}-{fingerprint(heads)[:6] if is_long else heads}")
