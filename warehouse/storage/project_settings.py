"""What a project file leaves in its warehouse, so that queries and the report need only the warehouse."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from eigenhouse.warehouse.basics.errors import EigenhouseError
from eigenhouse.warehouse.basics.files import read_document, write_document
from eigenhouse.warehouse.storage.jobs import fingerprint
from eigenhouse.warehouse.storage.store import Store

_ORIGIN = "project-origin.json"  # a file of its own, since earlier releases refuse other keys in project.json


@dataclass(frozen=True)
class ProjectSettings:
    """The report's title, and the text of users' files by file name."""

    title: str | None = None
    views: dict[str, str] = field(default_factory=dict)
    pages: dict[str, str] = field(default_factory=dict)


def settings_from(document: Any) -> ProjectSettings:
    """Return the settings in a JSON object. Raise TypeError if it holds anything else."""
    settings = ProjectSettings(**document)
    if isinstance(settings.views, dict) and isinstance(settings.pages, dict):
        texts = [settings.title or "", *settings.views.values(), *settings.pages.values()]
        if all(isinstance(text, str) for text in texts):
            return settings
    raise TypeError("its project's title, views and pages are not text")


def read_project_settings(store: Store) -> ProjectSettings:
    """Return the stored settings, empty if no project has been run."""
    path = store.project_path
    try:
        return settings_from(read_document(path))
    except FileNotFoundError:
        return ProjectSettings()
    except (EigenhouseError, TypeError) as error:
        raise EigenhouseError(
            f"{path} is damaged. Delete it, and use `eigenhouse run` to write it again."
        ) from error


def write_project_settings(store: Store, settings: ProjectSettings) -> None:
    """Replace the stored settings. The caller holds the writers' lock."""
    store.write(store.project_path, vars(settings))


def read_origin(store: Store, settings: ProjectSettings) -> Path | None:
    """Return the project file that stored just these settings, if that is known and it is still there."""
    with suppress(OSError, EigenhouseError, KeyError, TypeError, ValueError):
        document = read_document(store.path / _ORIGIN)
        file: Path = (store.path.resolve() / document["file"]).resolve()
        if document["settings"] == fingerprint(vars(settings)) and file.is_file():
            return file
    return None


def write_origin(store: Store, settings: ProjectSettings, file: Path) -> None:
    """Record which project file the settings are from, by a path that holds if the two move together."""
    relative = os.path.relpath(file.resolve(), store.path.resolve())
    write_document(store.path / _ORIGIN, {"file": relative, "settings": fingerprint(vars(settings))})
