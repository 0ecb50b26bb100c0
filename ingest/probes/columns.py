"""Which of a dataset's columns holds its text, or its conversations."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from eigenhouse.ingest.tabular.cells import plain_name
from eigenhouse.warehouse.basics.errors import EigenhouseError, suggest

Turns = list[dict[str, Any]]
Renderer = Callable[[Turns], str]

_ID_NAME = re.compile(
    r"(?i:(^|[\W_])(ids?|u?uid|guid|idx|index|key|hash|sha\d*|md5|url|path|file_?name))$|[a-z]I[dD]$"
)
_ONE_WORD = re.compile(r"[!-~]{1,100}")
_ROLES = {"human": "user", "gpt": "assistant"}  # ShareGPT's words


def choose_column(rows: Sequence[Mapping[str, Any]], given: str | None, dataset: str) -> str:
    """Return the column that was asked for, or `text`, or else the only one that could be the text."""
    wanted, row = given or "text", rows[0]
    alike = [wanted] if wanted in row else [name for name in row if plain_name(name) == plain_name(wanted)]
    if len(alike) == 1:
        return alike[0]
    if given is None and len(row) == 1 and any(mark in next(iter(row)) for mark in ";\t|"):
        raise EigenhouseError(
            f"{dataset} was read as one column, {next(iter(row))!r}. Give --dataset the file itself, "
            "or save it with commas."
        )
    strings = [name for name, value in row.items() if isinstance(value, str | None)]
    chats = [name for name, value in row.items() if turns_of(value)]
    if given is not None:
        return choose(strings + chats or list(row), given, "text", dataset, "column")
    values = {name: [value for one in rows if isinstance(value := one.get(name), str)] for name in strings}
    texts = [name for name in strings if not _holds_ids(name, values[name])]
    if chats:  # beside conversations, a source or a system prompt is not the text
        texts = [name for name in texts if not _holds_labels(values[name])] or chats
    if strings and not texts:
        raise EigenhouseError(
            f"{dataset} has no column of text: {strings[0]!r} looks like ids. Pass --dataset-column. "
            f"{suggest('text', row)}"
        )
    return choose(texts or list(row), None, "text", dataset, "column")


def choose(names: list[str], given: str | None, usual: str, dataset: str, what: str) -> str:
    """Return the split or column that was given, or the only one, or the usual one."""
    if given is None and len(names) == 1:
        return names[0]
    wanted = usual if given is None else given
    if wanted not in names:
        raise EigenhouseError(
            f"{dataset} has no {what} {wanted!r}. Pass --dataset-{what}. {suggest(wanted, names)}"
        )
    return wanted


def turns_of(value: object) -> Turns | None:
    """Return a conversation with the keys that chat templates read, or None if `value` is none."""
    if not (isinstance(value, list) and value and all(isinstance(turn, dict) for turn in value)):
        return None
    if all(turn.keys() >= {"role", "content"} for turn in value):
        # Arrow gives every turn the keys of all, and a template tests for `tool_calls` by its presence.
        return [
            {key: held for key, held in turn.items() if held is not None or key == "content"}
            for turn in value
        ]
    if all(turn.keys() >= {"from", "value"} for turn in value):
        return [{"role": _ROLES.get(turn["from"], turn["from"]), "content": turn["value"]} for turn in value]
    return None


def _holds_ids(name: str, values: list[str]) -> bool:
    if not all(map(_ONE_WORD.fullmatch, values)):
        return bool(_ID_NAME.search(name)) and not any(" " in value for value in values)
    # A sum such as `12+7=19` is text, though it is one word with digits.
    are_codes = bool(values) and all(re.fullmatch(r"(?=.*\d)[\w.:/#-]+", value) for value in values)
    return are_codes or bool(_ID_NAME.search(name))


def _holds_labels(values: list[str]) -> bool:
    return all(map(_ONE_WORD.fullmatch, values)) or 2 * len(set(values)) <= len(values)
