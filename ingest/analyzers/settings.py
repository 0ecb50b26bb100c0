"""All the options of one measurement: the shared ones, and the analyzers' own."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Annotated, Any

from pydantic import ConfigDict, PlainSerializer, model_validator
from pydantic.dataclasses import dataclass

from eigenhouse.ingest.basics.options import Length, ModelOptions
from eigenhouse.ingest.basics.settings import CONFIG, Count, Flag, Index, OneOrMany, Settings, built, declared
from eigenhouse.warehouse.basics.errors import EigenhouseError


@dataclass(frozen=True, kw_only=True, config=CONFIG)
class PcaSettings(Settings):
    """The options of `position_pca`. A project gives them with each probe."""

    pre_rope: Annotated[bool, Flag("Also measure before rotation.", always=True)] = False
    rope_control: Annotated[bool, Flag("Compute what rotation alone would give.", always=True)] = True
    forecast: Annotated[
        Sequence[Length],
        OneOrMany,
        PlainSerializer(lambda lengths: sorted(set(lengths))),
        Flag("Extend the control to this context; repeatable.", always=True, metavar="LENGTH"),
    ] = ()
    components: Annotated[Count | None, Flag("Principal components to keep. Default: 10.", always=True)] = (
        None
    )
    projections: Annotated[
        Index, Flag("Heads to keep sample points of, most positional first.", always=True)
    ] = 8

    @model_validator(mode="after")
    def _forecast_has_its_control(self) -> "PcaSettings":
        if self.forecast and not self.rope_control:
            raise EigenhouseError("--forecast extends the RoPE-only control. Leave out --no-rope-control.")
        return self


@dataclass(frozen=True, kw_only=True, config=ConfigDict(extra="forbid"))  # built at once, for its signature
class Options(PcaSettings, ModelOptions):
    """What to measure and how. Each field is the flag of the same name."""

    # The settings of analyzers other than the default pair, by name.
    analyzer_options: Mapping[str, Any] = field(default_factory=dict, hash=False)


def settings_of(analyzer: object, options: Options) -> Any:
    """Return the analyzer's own `Settings` as `options` give them, or None if it declares none."""
    kind = getattr(analyzer, "Settings", None)
    return built(kind, vars(options) | dict(options.analyzer_options)) if declared(kind) else None
