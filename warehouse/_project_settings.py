"""What a project file leaves in its warehouse, so that queries and the report need only the warehouse."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path

from eigenhouse.warehouse._errors import EigenhouseError
from eigenhouse.warehouse._files import read_document, write_document
from eigenhouse.warehouse._store import Store

_MAX_FILE_BYTES = 2**20
_MAX_FOLDER_BYTES = 4 * 2**20


@dataclass(frozen=True)
class ProjectSettings:
    """The report's title, and the text of users' files by file name."""

    title: str | None = None
    views: dict[str, str] = field(default_factory=dict)
    pages: dict[str, str] = field(default_factory=dict)


def read_project_settings(store: Store) -> ProjectSettings:
    """Return the stored settings, empty if no project has been run."""
    path = store.path / "project.json"
    try:
        settings = ProjectSettings(**read_document(path))
        texts = [settings.title or "", *settings.views.values(), *settings.pages.values()]
        if all(isinstance(text, str) for text in texts):
            return settings
    except FileNotFoundError:
        return ProjectSettings()
    except (EigenhouseError, TypeError, AttributeError):
        pass
    raise EigenhouseError(f"{path} is damaged. Delete it, and use `eigenhouse run` to write it again.")


def save_project_settings(
    store: Store, *, title: str | None, sql_folder: Path | None, report_folder: Path | None
) -> None:
    """Replace the stored settings, once every view in `sql_folder` is known to load."""
    from eigenhouse.warehouse._catalog import check_user_views

    settings = ProjectSettings(
        title, read_folder(sql_folder, ".sql"), read_folder(report_folder, ".sql", ".j2")
    )
    if settings.views:
        check_user_views(store, settings.views)
    try:
        if read_project_settings(store) == settings:
            return
    except EigenhouseError:
        pass  # about to be replaced
    with store.writing():
        write_document(store.path / "project.json", vars(settings))


def read_folder(folder: Path | None, *suffixes: str) -> dict[str, str]:
    """Return the text of a folder's files with those suffixes, by name."""
    if folder is None:
        return {}
    if not folder.is_dir():
        raise EigenhouseError(f"{folder} is not a folder. Create it, or correct the path.")
    paths = [p for p in sorted(folder.iterdir()) if p.suffix in suffixes and not p.name.startswith(".")]
    if sum(path.stat().st_size for path in paths) > _MAX_FOLDER_BYTES:
        raise EigenhouseError(f"The files in {folder} are over {_MAX_FOLDER_BYTES >> 20} MB. Move data out.")
    return {path.name: read_sql_text(path) for path in paths}


def read_sql_text(path: Path) -> str:
    """Return a query or template as an editor saved it: UTF-8, or UTF-16 with a byte-order mark."""
    with path.open("rb") as file:
        content = file.read(_MAX_FILE_BYTES + 1)
    if len(content) > _MAX_FILE_BYTES:
        raise EigenhouseError(f"{path} is over {_MAX_FILE_BYTES >> 20} MB. Load data with `ingest metadata`.")
    try:
        text = content.decode("utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except UnicodeDecodeError as error:
        raise EigenhouseError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error
    if "\0" in text:
        raise EigenhouseError(f"{path} is not UTF-8 text (it has a zero byte). Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
