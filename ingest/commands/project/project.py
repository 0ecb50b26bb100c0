"""A project file, read and checked in full before anything is computed."""

import functools
import glob
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from eigenhouse.ingest.analyzers.options import Options, named_analyzers, options_by_probe
from eigenhouse.ingest.basics.settings import declared, flag_of, shown
from eigenhouse.ingest.commands.passes import default_model_name
from eigenhouse.ingest.commands.project import keys
from eigenhouse.ingest.commands.sweep.runs import find_runs, local_run, require_one
from eigenhouse.ingest.importers.metadata.files import find_files
from eigenhouse.ingest.sources.checkpoint_names import without_weight_suffix
from eigenhouse.ingest.sources.hub import could_be_hub_id
from eigenhouse.ingest.sources.local import LocalSource
from eigenhouse.ingest.sources.patterns import is_pattern
from eigenhouse.ingest.tabular.cells import plain_name
from eigenhouse.warehouse.basics.errors import EigenhouseError, suggest
from eigenhouse.warehouse.basics.names import check_name
from eigenhouse.warehouse.formats.toml_file import read_toml
from eigenhouse.warehouse.writing import check_place

DEFAULT_FILE = "eigenhouse.toml"
MAX_PASSES = 5000
_Table = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Entry:
    """One model, sweep, capture, result or diff."""

    kind: str  # a key of `keys.SOURCES`
    group: str  # the NAME of its [families.NAME]
    source: Path | str  # an absolute path, or a Hub id
    arguments: dict[str, Any]  # the keys of its command, apart from the options
    passes: Sequence[Options]  # one for each probe
    phases: list[str]
    note: str | None
    called: str = ""  # the part of its path that a glob matched

    @functools.cached_property
    def name(self) -> str:
        """What `run --model` and messages call it."""
        if "model" in self.arguments:
            return str(self.arguments["model"])
        name = self.called or Path(self.source).name
        if not self.passes:
            return name
        if isinstance(self.source, Path) and not self.source.exists():
            name = without_weight_suffix(name)
        elif isinstance(self.source, Path):
            is_run = self.kind == "sweeps"
            name = (local_run(self.source, self.called) if is_run else LocalSource(self.source)).name
        return default_model_name(name, self.passes[0])


@dataclass(frozen=True, eq=False)
class Project:
    """What a warehouse should hold."""

    file: Path
    title: str | None
    sql_folder: Path | None
    pages_folder: Path | None
    entries: list[Entry]
    metadata: list[tuple[list[Path], dict[str, Any]]]  # files or globs, and the other keys


def read_project(location: str | os.PathLike[str]) -> Project:
    """Read a project file, or the `eigenhouse.toml` in a folder."""
    file = Path(os.path.abspath(os.path.expanduser(location)))
    file = file / DEFAULT_FILE if file.is_dir() else file
    if not file.is_file():
        raise EigenhouseError(f"There is no project file {file}. Give its path, or try `eigenhouse demo`.")
    return _Reader(file).project(read_toml(file))


class _Reader:
    """Turns a file's tables into entries. Its errors name the file and the table."""

    def __init__(self, file: Path) -> None:
        self._file, self._n_passes = file, 0
        self._probes: dict[str, _Table] = {}

    def project(self, document: _Table) -> Project:
        with self._inside():
            top = keys.checked(document, keys.TOP)
            probes, groups = _named_tables(top, "probes"), _named_tables(top, "families")
            folders = [self._path(top, key) if key in top else None for key in ("sql", "pages")]
            if missing := next((path for path in folders if path and not os.path.isdir(path)), None):
                raise EigenhouseError(f"{missing} is not a folder. Create it, or correct the path.")
            if not any(value for key, value in top.items() if key != "probes"):
                raise EigenhouseError(
                    'It lists nothing. Add a heading [families.NAME] with models = ["owner/name"].'
                )
        self._probes = {name: self._probe(name, table) for name, table in probes.items()}
        entries = [entry for name, table in groups.items() for entry in self._group(name, table)]
        return Project(self._file, top.get("title"), folders[0], folders[1], entries, self._metadata(top))

    def _metadata(self, top: _Table) -> list[tuple[list[Path], _Table]]:
        files: dict[str, tuple[list[Path], _Table]] = {}
        for number, listed in enumerate(top.get("metadata", ()), 1):
            with self._inside(f"metadata, entry {number}"):
                given = keys.checked(listed if isinstance(listed, dict) else {"file": listed}, keys.METADATA)
                paths = [self._pattern(written) for written in given.get("file") or [None]]
                if (table := given.get("table", _default_table(paths)).lower()) in files:
                    raise EigenhouseError(
                        f"Another file already fills the table {table!r}. Give this one its own `table`."
                    )
                files[table] = paths, {key: value for key, value in given.items() if key != "file"}
        return list(files.values())

    def _probe(self, name: str, table: _Table) -> _Table:
        with self._inside(f"probes.{name}"):
            check_name(name, "probe")
            options = self._with_paths(keys.checked(table, keys.PROBE)) | {"probe": name}
            if "dataset" in options:
                options["dataset"] = str(self._path_or_id(options, "dataset", of_dataset=True))
            options_by_probe(options)
        return options

    def _group(self, name: str, table: _Table) -> list[Entry]:
        with self._inside(f"families.{name}"):
            check_name(name, "group")
            group = self._checked_with_analyzers(table, keys.GROUP, {})
            kinds = [kind for kind in group if kind in keys.SOURCES and group[kind]]
            if not kinds:
                raise EigenhouseError(f"It has nothing to measure. Give it {', '.join(keys.SOURCES)}.")
            for key in group.keys() - {*keys.SOURCES, "analyzers"}:
                takers = [kind for kind in keys.SOURCES if key in _inherited(kind)]
                if not set(takers) & set(kinds):
                    raise EigenhouseError(
                        f"{key} is for {' and '.join(takers)}, and this group has none. Remove it."
                    )
            self._n_passes += sum(len(group[kind]) for kind in kinds) * max(len(self._probes), 1)
            if self._n_passes > MAX_PASSES:
                raise EigenhouseError(f"The entries times probes are over {MAX_PASSES:,}. Split the project.")
        entries = []
        for kind in kinds:
            for number, listed in enumerate(group[kind], 1):
                with self._inside(f"families.{name}.{kind}, entry {number}"):
                    own = listed if isinstance(listed, dict) else {"source": listed}
                    entry = self._entry(kind, name, group, own)
                    entries += self._runs(entry, own["source"]) if kind == "sweeps" else [entry]
        return entries

    def _runs(self, entry: Entry, written: str) -> list[Entry]:
        """Return an entry for each folder that a glob matches."""
        if isinstance(entry.source, str) or not is_pattern(pattern := self._pattern(written)):
            return [entry]
        try:
            runs = find_runs([pattern])
        except EigenhouseError:
            return [entry]  # it fails in its turn, as any missing source does
        if "model" in entry.arguments:
            require_one(runs, "`model`")
        return [replace(entry, source=Path(run.origin), called=run.name) for run in runs]

    def _entry(self, kind: str, group_name: str, group: _Table, table: _Table) -> Entry:
        is_measured = kind in ("models", "sweeps")
        if is_measured:
            own = self._checked_with_analyzers(table, keys.SOURCES[kind], group)
        else:
            own = keys.checked(table, keys.SOURCES[kind])
        given = {key: value for key, value in group.items() if key in _inherited(kind)} | own
        if kind == "results":
            source: Path | str = self._path(given, "source")
        else:
            source = self._path_or_id(given, "source", of_dataset=kind == "captures")
        if kind == "diffs":
            given = self._with_paths(given) | {"base": self._path_or_id(given, "base", of_dataset=False)}
        phases = [name.strip() for listed in given.pop("phases", ()) for name in listed.split(",")]
        for phase in phases:
            check_name(phase, "phase")
        for key in sorted(given.keys() & {"checkpoint", "probe"}):
            check_name(given[key], key)
        check_place(given.get("phase"), given.get("step"))
        note, probes = given.pop("note", None), given.pop("probes", list(self._probes))
        passes = []
        if is_measured:
            options = {key: given.pop(key) for key in keys.OPTIONS | keys.analyzers_keys() if key in given}
            passes = self._passes(self._with_paths(options), list(dict.fromkeys(probes)))
        del given["source"]
        entry = Entry(kind, group_name, source, given, passes, phases, note)
        check_name(entry.name, "model")
        return entry

    def _checked_with_analyzers(self, table: _Table, known: keys.Keys, group: _Table) -> _Table:
        """Check a table once its analyzers are loaded, since they may declare keys of their own."""
        chosen = keys.checked({key: table[key] for key in table.keys() & {"analyzers", "plugin"}}, known)
        if "plugin" in chosen:
            chosen["plugin"] = [self._path({"plugin": file}, "plugin") for file in chosen["plugin"]]
        named_analyzers((group | chosen).get("analyzers"), (group | chosen).get("plugin", ()))
        return keys.checked(table, {**keys.analyzers_keys(), **known}) | chosen

    def _passes(self, options: _Table, probes: list[str]) -> list[Options]:
        for name in probes:
            if name not in self._probes:
                raise EigenhouseError(f"There is no table [probes.{name}]. {suggest(name, self._probes)}")
        return options_by_probe(options, [self._probes[name] for name in probes] or [{}])

    def _with_paths(self, options: _Table) -> _Table:
        """Return the options with each file as an absolute path."""
        named = [key for key, field in declared(Options).items() if flag_of(field).typed is Path]
        paths = {key: self._path(options, key) for key in named if key in options}
        if missing := next((path for path in paths.values() if not os.path.exists(path)), None):
            raise EigenhouseError(f"There is no file {missing}. Paths are relative to the project file.")
        return options | paths

    def _path(self, table: _Table, key: str) -> Path:
        """Return the absolute path under `key`. It is relative to the file, with either kind of slash."""
        if not isinstance(table.get(key), str):
            raise EigenhouseError(f'The key {key!r} is missing, or not in quotes. Give it as {key} = "...".')
        written = os.path.expanduser(table[key])
        path = self._file.parent / written
        if "\\" in written and not os.path.exists(path):
            path = self._file.parent / written.replace("\\", "/")
        return Path(os.path.abspath(path))

    def _pattern(self, written: str | None) -> Path:
        """Return a path that may have wildcards. A `*` or `[` in the project's own folder is escaped."""
        path = self._path({"file": written}, "file")
        if os.path.lexists(path) or not glob.has_magic(str(written)):
            return path
        return Path(glob.escape(str(self._file.parent)), os.path.expanduser(str(written).replace("\\", "/")))

    def _path_or_id(self, table: _Table, key: str, *, of_dataset: bool) -> Path | str:
        path = self._path(table, key)
        if os.path.lexists(path) or not could_be_hub_id(table[key]):
            return path
        # The readers of datasets would try an id as a path once more, this time against the current folder.
        if of_dataset and os.path.lexists(table[key]):
            raise EigenhouseError(
                f"{table[key]} is in the current folder, but paths are relative to the project file. Correct "
                "the path or, for the Hub dataset of that name, run from another folder."
            )
        return str(table[key])

    @contextmanager
    def _inside(self, place: str = "") -> Iterator[None]:
        try:
            yield
        except EigenhouseError as error:
            raise EigenhouseError(f"{self._file}{f', in {place}' if place else ''}: {error}") from error


def _default_table(paths: list[Path]) -> str:
    with suppress(EigenhouseError):  # a file that is missing fails in its turn
        return find_files(paths).table
    return plain_name(paths[0].stem)


def _named_tables(top: _Table, key: str) -> dict[str, _Table]:
    for name, table in top.get(key, {}).items():
        if not isinstance(table, dict):
            raise EigenhouseError(f"{key}.{name} is {shown(table)}. Put it under a heading [{key}.NAME].")
        # TOML reads the dot in `llama-3.2` as a table `2` inside `llama-3`.
        if inner := next((one for one in table if one[:1].isdigit() and isinstance(table[one], dict)), None):
            raise EigenhouseError(f'A name with a dot needs quotes: [{key}."{name}.{inner}"].')
    return dict(top.get(key, {}))


def _inherited(kind: str) -> list[str]:
    return [*keys.INHERITED[kind], *(keys.analyzers_keys() if kind in ("models", "sweeps") else ())]
