"""Which heads does the model need?"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic.dataclasses import dataclass

from eigenhouse.ingest.analyzers.interface import Analyzer, Options, Result, Subject, shared_settings
from eigenhouse.ingest.analyzers.loss import Loss
from eigenhouse.ingest.analyzers.settings import settings_of
from eigenhouse.ingest.basics.edits import KINDS, Edit, checked_heads, checked_kind, read_heads
from eigenhouse.ingest.basics.progress import log
from eigenhouse.ingest.basics.settings import CONFIG, Flag, OneOrMany, Settings
from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.basics.names import check_name
from eigenhouse.warehouse.tables.effects import EFFECT_TABLES

PRUNED = "prune-"
DEFAULT_EXACT = 8


def has_more_exact(stored: Mapping[str, Any], wanted: Mapping[str, Any]) -> bool:
    """Return whether a stored job ran more heads exactly than are now asked for. It is then kept."""
    ours, theirs = (float(str(one.get("exact", 0)).replace("all", "inf")) for one in (wanted, stored))
    return theirs > ours


def _exact(given: Any) -> Any:
    if given is None or given == "all":
        return given
    if not str(given).isdecimal():
        raise EigenhouseError(f"--exact is {given!r:.60}. Give a number of heads, or `all`.")
    return int(given)


def _share(share: float) -> float:
    if not 0 < share < 1:
        raise EigenhouseError(
            f"--prune is {share:g}. Give a share of the heads between 0 and 1, such as 0.2."
        )
    return share


def _named_sets(given: Any) -> dict[str, str]:
    """Return the heads of each name, from `NAME=HEADS`, a list of those, or a mapping."""
    texts = given if isinstance(given, list | tuple) else [given]
    pairs = given.items() if isinstance(given, Mapping) else (str(text).partition("=")[::2] for text in texts)
    sets: dict[str, str] = {}
    for name, heads in pairs:
        if not heads or not isinstance(heads, str) or len(name.split()) != 1:
            raise EigenhouseError(
                f"Cannot read the --head-set {name[:60]!r}. Give a name without spaces, then `=` and the "
                "heads as text, such as induction=3.2,3.10."
            )
        check_name(name := name.strip(), "set")
        if name in sets or name.startswith(PRUNED):
            taken = "two sets" if name in sets else "the sets of --prune"
            raise EigenhouseError(f"The name {name} is given to {taken}. Choose another.")
        sets[name] = checked_heads(heads)
    return sets


@dataclass(frozen=True, kw_only=True, config=CONFIG)
class EffectSettings(Settings):
    """The options of `effects`."""

    intervention: Annotated[
        Sequence[Annotated[str, AfterValidator(checked_kind)]],
        OneOrMany,
        Field(min_length=1),
        Flag(f"For effects: {KINDS}; repeatable. Default: mean.", metavar="KIND"),
    ] = ("mean",)
    exact: Annotated[
        int | Literal["all"] | None,
        BeforeValidator(_exact),
        Flag(
            "For effects: run the N largest heads and N others exactly, or all. Default: 8.",
            typed=str,
            metavar="N",
        ),
    ] = None
    head_set: Annotated[
        Mapping[str, str] | None,
        BeforeValidator(lambda given: (given and _named_sets(given)) or None),
        Flag(
            "For effects: edit these heads together, against random sets; repeatable.",
            typed=list[str],
            metavar="NAME=HEADS",
        ),
    ] = None
    prune: Annotated[
        Sequence[Annotated[float, AfterValidator(_share)]],
        OneOrMany,
        Flag(
            "For effects: find this share of the heads that costs least to edit; repeatable.", metavar="SHARE"
        ),
    ] = ()


class Effects(Analyzer):
    """Edits heads, and measures how far the score rises. Each kind of edit, and each set, is a job."""

    name = "effects"
    needs = "activations"
    tables = EFFECT_TABLES
    Settings = EffectSettings
    only_by_name = True
    held_bytes = Loss.held_bytes

    def __init__(self, kind: str = "mean", head_set: str | None = None, **task: Any) -> None:
        """Without `head_set` the job is of single heads. `task` is its `exact`, `heads` or `prune`."""
        self._kind, self._head_set, self._task, self._is_announced = kind, head_set, task, False

    def parts(self, options: Options) -> list[Effects]:
        """Return an analyzer for each job."""
        given, parts = settings_of(self, options), []
        sets = {name: {"heads": heads} for name, heads in (given.head_set or {}).items()}
        sets |= {f"{PRUNED}{share:g}": {"prune": share} for share in given.prune}
        for kind in dict.fromkeys(given.intervention):
            parts.append(Effects(kind, exact=given.exact))
            parts += [Effects(kind, name, **task) for name, task in sets.items()]
        for part in parts:
            part.name = ":".join(filter(None, [self.name, part._kind, part._head_set]))
        return parts

    def settings(self, options: Options) -> Mapping[str, Any]:
        task = {name: DEFAULT_EXACT if value is None else value for name, value in self._task.items()}
        return {"version": 1, **shared_settings(self, options), "intervention": self._kind, **task}

    def check(self, subject: Subject) -> None:
        """Refuse what cannot be done, before the weights are fetched."""
        subject._require_edit(Edit(self._kind, read_heads(self._task.get("heads", "all"))))
        if "prune" in self._task and len(subject.tokens.ids) < 2:
            raise EigenhouseError(
                "--prune chooses on half of the sequences and reports on the other half, and this probe has "
                "one. Give it two or more."
            )

    def analyze(self, subject: Subject) -> list[Result]:
        from eigenhouse.ingest.analyzers.effects import jobs
        from eigenhouse.ingest.analyzers.effects.scorer import scoring

        with scoring(subject, self._announce) as scorer:
            if self._head_set is None:
                return [jobs.single_heads(scorer, self._kind, self._task.get("exact"))]
            if "prune" in self._task:
                return [jobs.pruned(scorer, self._kind, self._head_set, self._task["prune"])]
            return [jobs.head_set(scorer, self._kind, self._head_set, read_heads(self._task["heads"]))]

    def _announce(self, n_passes: float) -> None:
        if not self._is_announced:  # a sweep asks again for every checkpoint
            log.info("%s takes up to %d passes over the probe.", self.name, round(n_passes))
        self._is_announced = True
