"""The settings that all analyzers share: which probe to run, and how to open the model."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, StrictInt
from pydantic.dataclasses import dataclass

from eigenhouse.ingest.basics.devices import check_device
from eigenhouse.ingest.basics.edits import checked_edit
from eigenhouse.ingest.basics.settings import CONFIG, Count, Flag, Index, OneOrMany, Settings, parse_selection
from eigenhouse.warehouse.basics.errors import EigenhouseError

Length = Annotated[StrictInt, Field(ge=2)]
_WEIGHTS, _ACTIVATIONS, _BOTH = ("weights",), ("activations",), ("weights", "activations")


def parse_size(size: str | int) -> int:
    """Return the bytes in a size such as `2.5GB`, `8G` or `512MiB`. Only a unit with an `i` is binary."""
    found = re.fullmatch(r"\s*([0-9]{1,15}(?:\.[0-9]+)?)\s*(?:([kmgt])(i?))?b?\s*", str(size).lower())
    power = " kmgt".index(found[2] or " ") if found else 0
    if not found or (n_bytes := int(float(found[1]) * (1024 if found[3] else 1000) ** power)) < 10**6:
        raise EigenhouseError(f"--max-memory is {size!r}. Give a size with its unit, such as 8GB or 512MiB.")
    return n_bytes


def memory_budget(options: "ModelOptions") -> int | None:
    """Return `--max-memory` in bytes."""
    return None if options.max_memory is None else parse_size(options.max_memory)


@dataclass(frozen=True, kw_only=True, config=CONFIG)
class ProbeOptions(Settings):
    """The keys of a project's probe. They reach fingerprints through the probe's own digest."""

    text: Annotated[Any, Flag("Probe with this text file. Default: Python's own help.", typed=Path)] = None
    dataset: Annotated[Any, Flag("Probe with this Hub dataset, or local data file.")] = None
    dataset_config: Annotated[str | None, Flag("The dataset's configuration.")] = None
    dataset_split: Annotated[str | None, Flag("The dataset's split.")] = None
    dataset_column: Annotated[str | None, Flag("The dataset's text column.")] = None
    token_ids: Annotated[Any, Flag("Probe with this .npy of sequences x tokens.", typed=Path)] = None
    context: Annotated[
        Length | None,
        Flag(
            "Tokens in a sequence, or several lengths, as in 256,1024. Default: 512, or all ids.",
            typed=list[str],
            metavar="LENGTH",
        ),
    ] = None
    sequences: Annotated[Count | None, Flag("Number of sequences. Default: 16, or all ids.")] = None
    probe: Annotated[str | None, Flag("Name of the probe. Default: as in pydoc-16x512.")] = None
    repeated_tokens: Annotated[
        bool, Flag("Probe with random tokens, twice in each sequence, for induction.")
    ] = False
    skip_first: Annotated[Index, Flag("Leave this many first positions out of the PCA.", metavar="N")] = 0
    task: Annotated[Any, Flag("Probe with this CSV or JSON Lines of prompts and answers.", typed=Path)] = None
    needle: Annotated[bool, Flag("Hide a needle in each sequence, and measure whether it is retrieved.")] = (
        False
    )

    def __post_init__(self) -> None:
        n_inputs = sum(given is not None for given in (self.text, self.dataset, self.token_ids, self.task))
        if n_inputs > 1:
            raise EigenhouseError(
                "A probe has one input. Give one of --text, --dataset, --token-ids and --task."
            )
        if self.task is not None and self.context is not None:
            raise EigenhouseError("A task's rows are run whole, at their own lengths. Leave out --context.")
        if self.task is not None and self.needle:
            raise EigenhouseError("--needle would overwrite a task's answers. Leave out one of the two.")
        if n_inputs and self.repeated_tokens:
            raise EigenhouseError("--repeated-tokens makes its own input. Leave out the other one.")
        if self.dataset is None and (self.dataset_config or self.dataset_split or self.dataset_column):
            raise EigenhouseError("A dataset's config, split or column was given alone. Add --dataset.")


@dataclass(frozen=True, kw_only=True, config=CONFIG)
class ModelOptions(ProbeOptions):
    """With the probe's, all that the layers below the analyzers may know."""

    only: Annotated[Literal["weights", "activations"] | None, Flag("weights or activations.")] = None
    # Exactly these, or None for the default pair. The flag, `--analyzer`, adds to that pair instead.
    analyzers: Annotated[Sequence[str] | None, OneOrMany] = None
    n_heads: Annotated[
        Count | None, Flag("Number of heads, where the files do not say.", _WEIGHTS, always=True)
    ] = None
    layers: Annotated[
        Sequence[int] | None,
        BeforeValidator(lambda given: None if given is None else parse_selection(given, "--layers")),
        Flag("Layers to measure, such as 0,2,4-7. Default: all.", _BOTH, always=True, typed=str),
    ] = None
    dtype: Annotated[
        Literal["auto", "float32", "float16", "bfloat16"],
        Flag("Run in float32, float16, bfloat16, or auto (as stored).", _ACTIVATIONS, always=True),
    ] = "float32"
    device: Annotated[str, AfterValidator(check_device), Flag("auto, cpu, cuda, cuda:N or mps.")] = "auto"
    random_init: Annotated[
        Index | None,
        Flag("Measure the same architecture untrained, as its own model.", _BOTH, metavar="SEED"),
    ] = None
    max_memory: Annotated[
        str | int | None,
        AfterValidator(lambda size: None if size is None else parse_size(size)),
        Flag("Memory to run the model in, such as 8GB. Default: what is free.", typed=str, metavar="SIZE"),
    ] = None
    stack: Annotated[
        Literal["encoder", "decoder", "vision"] | None,
        Flag("Measure the encoder, decoder or vision stack as a model of its own.", _BOTH),
    ] = None
    weights: Annotated[
        Annotated[str, Field(min_length=1)] | None,
        Flag("Which set of weights to read, such as ema, adapter or a file's name.", _BOTH, metavar="NAME"),
    ] = None
    layout: Annotated[
        Any, Flag("A TOML file that gives your own tensors their roles.", _WEIGHTS, typed=Path)
    ] = None
    plugin: Annotated[
        Sequence[str | Path],
        OneOrMany,
        Flag("Also run the analyzers of this Python file; repeatable.", metavar="FILE"),
    ] = ()
    edit: Annotated[
        Sequence[Annotated[str, AfterValidator(checked_edit)]],
        OneOrMany,
        AfterValidator(lambda edits: tuple(sorted(set(edits)))),
        Flag(
            "Measure the model with these heads edited, as its own model; repeatable.",
            _ACTIVATIONS,
            metavar="KIND:HEADS",
        ),
    ] = ()
