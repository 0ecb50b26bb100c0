"""A project file, read and checked in full before anything is computed."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eigenhouse.ingest.analyzers.registry import DEFAULT_ANALYZERS, AnalyzerRegistry
from eigenhouse.ingest.commands.model import default_model_name
from eigenhouse.ingest.commands.project import keys
from eigenhouse.ingest.commands.project.tables import Section, as_list, read_toml
from eigenhouse.ingest.options import Options, make_options, require_count
from eigenhouse.ingest.sources.checkpoint_names import without_weight_suffix
from eigenhouse.ingest.sources.hub import could_be_hub_id
from eigenhouse.ingest.tabular.cells import plain_name
from eigenhouse.warehouse.errors import EigenhouseError, suggest
from eigenhouse.warehouse.labels import check_place
from eigenhouse.warehouse.names import check_name

DEFAULT_FILE = "eigenhouse.toml"
MAX_PASSES = 5000
_Probes = dict[str, dict[str, Any]]


@dataclass(frozen=True, eq=False)
class Entry:
    """One model, sweep, capture or result."""

    kind: str  # a key of `keys.SOURCES`
    family: str
    source: Path | str  # an absolute path, or a Hub id
    arguments: dict[str, Any]  # the keys of its command, apart from the options
    passes: Sequence[Options]  # one for each probe
    phases: list[str]
    note: str | None

    @property
    def name(self) -> str:
        """What `run --model` and messages call it."""
        default = Path(self.source).name
        if self.passes:
            default = default_model_name(without_weight_suffix(default), self.passes[0])
        return str(self.arguments.get("model", default))


@dataclass(frozen=True, eq=False)
class Project:
    """What a warehouse should hold."""

    title: str | None
    sql_folder: Path | None
    pages_folder: Path | None
    entries: list[Entry]
    metadata: list[tuple[Path, dict[str, Any]]]


def read_project(location: str | os.PathLike[str]) -> Project:
    """Read a project file, or the `eigenhouse.toml` in a folder."""
    file = Path(os.path.abspath(os.path.expanduser(location)))
    file = file / DEFAULT_FILE if file.is_dir() else file
    if not file.is_file():
        raise EigenhouseError(f"There is no project file {file}. Give its path, or try `eigenhouse demo`.")
    top = read_toml(file).checked(keys.TOP, keys.HINTS)
    probes = {name: _probe(name, section) for name, section in top.sections("probes")}
    families = dict(top.sections("families"))
    n_entries = sum(
        len(as_list(listed)) for f in families.values() for listed in f.only(keys.SOURCES).values()
    )
    if (n_passes := n_entries * max(len(probes), 1)) > MAX_PASSES:
        raise top.error(f"Its entries times probes are {n_passes:,}, over {MAX_PASSES:,}. Split the project.")
    entries = [entry for name, section in families.items() for entry in _family(name, section, probes)]
    if not any(value for key, value in top.values.items() if key != "probes"):
        raise top.error('It lists nothing. Add a heading [families.NAME] with models = ["owner/name"].')
    return Project(
        top.values.get("title"), _folder(top, "sql"), _folder(top, "pages"), entries, _metadata(top)
    )


def _folder(top: Section, key: str) -> Path | None:
    if key not in top.values:
        return None
    if not os.path.isdir(folder := top.path(key)):
        raise top.error(f"{key} names {folder}, which is not a folder. Create it, or correct the path.")
    return folder


def _metadata(top: Section) -> list[tuple[Path, dict[str, Any]]]:
    files, tables = [], set()
    for section in top.entries("metadata", "file"):
        arguments = dict(section.checked(keys.METADATA, {}).values)
        path = section.path("file")
        table = arguments.get("table", plain_name(path.stem)).lower()
        if table in tables:
            raise section.error(
                f"Another file already fills the table {table!r}. Give this one its own `table`."
            )
        tables.add(table)
        del arguments["file"]
        files.append((path, arguments))
    return files


def _probe(name: str, section: Section) -> dict[str, Any]:
    options = {**section.checked(keys.PROBE, keys.HINTS).values, "probe": name}
    for key in ("text", "token_ids"):
        if key in options:
            options[key] = section.path(key)
            if not os.path.exists(options[key]):
                raise section.error(
                    f"There is no file {options[key]}. Paths are relative to the project file."
                )
    if "dataset" in options:
        options["dataset"] = str(_path_or_dataset(section, "dataset"))
    with section.locating_errors():
        check_name(name, "probe")
        make_options(**options)
    return options


def _family(name: str, family: Section, probes: _Probes) -> list[Entry]:
    family.checked(keys.FAMILY, keys.HINTS)
    with family.locating_errors():
        check_name(name, "family")
        for analyzer in as_list(family.values.get("analyzers", [])):
            AnalyzerRegistry.get(analyzer)
    entries = [
        _entry(kind, name, section.checked(keys.SOURCES[kind], keys.HINTS), family, probes)
        for kind in family.only(keys.SOURCES)
        for section in family.entries(kind, "source")
    ]
    if not entries:
        raise family.error(f"It has nothing to measure. Give it {', '.join(keys.SOURCES)}.")
    reached = {key for entry in entries for key in keys.INHERITED[entry.kind]}
    for key in family.values:
        if key not in {*reached, *keys.SOURCES, "analyzers"}:
            takers = " and ".join(kind for kind, inherited in keys.INHERITED.items() if key in inherited)
            raise family.error(f"{key} is for {takers}, and this family has none. Remove it.")
    return entries


def _entry(kind: str, family_name: str, section: Section, family: Section, probes: _Probes) -> Entry:
    is_measured = kind in ("models", "sweeps")
    settings = family.only(keys.INHERITED[kind]) | dict(section.values)
    find = {"results": Section.path, "captures": _path_or_dataset}.get(kind, _path_or_hub_id)
    source = find(section, "source")
    held_apart = {"source", "probes", *keys.LABELS, *(keys.OPTIONS if is_measured else ())}
    arguments = {key: value for key, value in settings.items() if key not in held_apart}
    phases = [name.strip() for listed in as_list(settings.get("phases", [])) for name in listed.split(",")]
    with section.locating_errors():
        for phase in phases:
            check_name(phase, "phase")
        for key in arguments.keys() & {"checkpoint", "probe"}:
            check_name(arguments[key], key)
        check_place(arguments.get("phase"), arguments.get("step"))
        require_count(arguments.get("every", 1), "every", 1)
        passes = _passes(settings, probes) if is_measured else []
        entry = Entry(kind, family_name, source, arguments, passes, phases, settings.get("note"))
        check_name(entry.name, "model")
    return entry


def _passes(settings: dict[str, Any], probes: _Probes) -> list[Options]:
    options = {key: value for key, value in settings.items() if key in keys.OPTIONS}
    plain = make_options(**options)
    analyzers = DEFAULT_ANALYZERS if plain.analyzers is None else plain.analyzers
    needs = {AnalyzerRegistry.get(name).needs for name in analyzers}
    names = list(dict.fromkeys(as_list(settings.get("probes", list(probes)))))
    for name in names:
        if name not in probes:
            raise EigenhouseError(f"There is no table [probes.{name}]. {suggest(name, probes)}")
    if not names or "activations" not in needs or plain.only == "weights":
        return [plain]
    # The weights do not depend on the probe, so only the first pass measures them.
    later = options | {"only": "activations"}
    return [make_options(**(later if index else options), **probes[name]) for index, name in enumerate(names)]


def _path_or_hub_id(section: Section, key: str) -> Path | str:
    path = section.path(key)
    written: str = section.values[key]
    return written if not os.path.lexists(path) and could_be_hub_id(written) else path


def _path_or_dataset(section: Section, key: str) -> Path | str:
    found = _path_or_hub_id(section, key)
    # The readers of datasets would try an id as a path once more, this time against the current folder.
    if isinstance(found, str) and os.path.lexists(found):
        raise section.error(
            f"{found} is in the current folder, but paths are relative to the project file. Correct the path "
            "or, for the Hub dataset of that name, run from another folder."
        )
    return found
