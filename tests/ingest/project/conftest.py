"""A project folder, away from the current one."""

import textwrap

import pytest


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for name in ("study", "elsewhere"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    return tmp_path / "study"


@pytest.fixture
def write(folder):
    """Write a file of the project, by default the project file, and return its path."""

    def write_file(text, name="eigenhouse.toml"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text), encoding="utf-8")
        return folder / name

    return write_file
