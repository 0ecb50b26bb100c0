"""The selectors of a page. `assets/controls.js` applies the same rules as the reader changes them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

Value = str | int
Kind = Literal["select", "slider", "switch", "checkboxes", "hidden"]
State = Mapping[str, Value | list[Value]]
# Holds while each named control has one of the listed values. An empty one always holds.
When = Mapping[str, Sequence[Value]]


def holds(when: When, state: State) -> bool:
    return all(state.get(name) in values for name, values in when.items())


@dataclass(frozen=True)
class Option:
    value: Value
    label: str
    when: When = field(default_factory=dict)


def options(values: Iterable[Value]) -> list[Option]:
    """Return options that are labelled with their values."""
    return [Option(value, str(value)) for value in values]


@dataclass(frozen=True)
class Control:
    """A choice. Its options may depend on the controls before it; a `hidden` one only follows them."""

    name: str
    label: str
    options: Sequence[Option]
    default: Value | None = None  # else the first on offer
    kind: Kind = "select"
    applies: When = field(default_factory=dict)  # it is greyed out otherwise


def choice(
    name: str, label: str, offered: Sequence[Option], default: Value | None = None, kind: Kind = "select"
) -> Control:
    """Return a control that is hidden if there is nothing to choose between."""
    return Control(name, label, offered, default, kind if len(offered) > 1 else "hidden")


def settle(controls: Sequence[Control], chosen: State) -> State:
    """Return the value of every control: the chosen one if it is on offer, else its default."""
    state: dict[str, Value | list[Value]] = {}
    for control in controls:
        offered = [option.value for option in control.options if holds(option.when, state)]
        if control.kind == "checkboxes":
            state[control.name] = offered
        elif offered:
            wanted = (chosen.get(control.name), control.default, offered[0])
            state[control.name] = next(value for value in wanted if value is not None and value in offered)
    return state
