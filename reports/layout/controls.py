"""The selectors of a page. `assets/controls.js` applies the same rules as the reader changes them."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

Value = str | int
# Only the page's address sets an `address` control, and a `hidden` one follows those before it.
Kind = Literal["select", "slider", "switch", "checkboxes", "address", "hidden"]
State = Mapping[str, Any]
# Holds while each named control has one of the listed values. An empty one always holds.
When = Mapping[str, Sequence[Value]]


def holds(when: When, state: State) -> bool:
    return all(state.get(name) in values for name, values in when.items())


@dataclass(frozen=True)
class Option:
    value: Any  # a `Value`, or in a hidden control any JSON
    label: str = ""
    when: When = field(default_factory=dict)
    meaning: str = ""  # shown under the selector while this is chosen


@dataclass(frozen=True)
class Control:
    """A choice. Its options may depend on the controls before it."""

    name: str
    label: str
    options: Sequence[Option]
    default: Value | None = None  # else the first on offer
    kind: Kind = "select"
    applies: When = field(default_factory=dict)  # it is greyed out otherwise
    says: str = "{}"  # how a figure's title gives the chosen option's label
    default_of: str = ""  # an earlier control whose value is the default
    travels_as: str = ""  # `layer`, `head` or `measure`, if links take its choice to other pages


def choice(
    name: str,
    label: str,
    offered: Iterable[Option | Value] | Mapping[str, str],
    default: Value | None = None,
    **more: Any,
) -> Control:
    """Return a control that is hidden if there is nothing to choose between. A mapping gives labels."""
    if isinstance(offered, Mapping):
        offered = [Option(*item) for item in offered.items()]
    options = [one if isinstance(one, Option) else Option(one, str(one)) for one in offered]
    return Control(name, label, options, default, "select" if options[1:] else "hidden", **more)


def log_switch(name: str, *, is_on: bool = False, label: str = "Log scale", **more: Any) -> Control:
    offered = [Option("linear", "Linear"), Option("log", "Log")]
    return Control(name, label, offered, "log" if is_on else "linear", "switch", **more)


def following(leader: str, values: Mapping[Any, Any]) -> list[Option]:
    """Return options that have the given value for each value of another control."""
    led: dict[str, list[Value]] = {}
    for chosen, value in values.items():
        led.setdefault(json.dumps(value), []).append(chosen)
    return [
        Option(value, value if isinstance(value, str) else "", {leader: chosen})
        for chosen in led.values()
        for value in [values[chosen[0]]]
    ]


def hidden(name: str, offered: Sequence[Option]) -> Control:
    return Control(name, "", offered, kind="hidden")


def follower(name: str, leader: str, values: Mapping[Any, Any]) -> Control:
    """Return a hidden control that has the given value for each value of another."""
    return hidden(name, following(leader, values))


def remark(name: str, leader: str, sentences: Mapping[Any, str]) -> Control:
    """Return a control that only shows a sentence, which follows the value of another control."""
    return hidden(
        name, [Option(n, "", {leader: [key]}, text) for n, (key, text) in enumerate(sentences.items())]
    )


def settle(controls: Sequence[Control], chosen: State) -> State:
    """Return the value of every control: the chosen one if it is on offer, else its default."""
    state: dict[str, Any] = {}
    for control in controls:
        offered = [option.value for option in control.options if holds(option.when, state)]
        if control.kind == "checkboxes":
            state[control.name] = [v for v in offered if v not in chosen.get(f"not-{control.name}", ())]
        elif offered:
            wanted = (chosen.get(control.name), state.get(control.default_of), control.default, offered[0])
            state[control.name] = next(value for value in wanted if value is not None and value in offered)
    return state


def selection(controls: Sequence[Control], state: State, about: Sequence[str]) -> str:
    """Return in words what the named controls have chosen."""
    by_name = {control.name: control for control in controls}
    words = [
        control.says.replace("{}", option.label)
        for control in (by_name[name] for name in about if name in state)
        if holds(control.applies, state)
        for option in control.options
        if option.value == state[control.name] and option.label and holds(option.when, state)
    ]
    return " · ".join(filter(None, words))
