"""The keys of each table of a project file. Most are the flags of the matching command."""

from eigenhouse.ingest.commands.project.tables import (
    COUNT,
    COUNTS,
    ENTRIES,
    PROSE,
    SECTIONS,
    SELECTION,
    SWITCH,
    TEXT,
    TEXTS,
)

TOP = {
    "title": TEXT,
    "sql": TEXT,
    "pages": TEXT,
    "probes": SECTIONS,
    "families": SECTIONS,
    "metadata": ENTRIES,
}
PROBE = {
    **dict.fromkeys(
        ("text", "token_ids", "dataset", "dataset_config", "dataset_split", "dataset_column"), TEXT
    ),
    **dict.fromkeys(("context", "sequences", "components", "projections"), COUNT),
    **dict.fromkeys(("pre_rope", "rope_control"), SWITCH),
    "forecast": COUNTS,
}
OPTIONS = {
    "analyzers": TEXTS,
    "layers": SELECTION,
    **dict.fromkeys(("only", "dtype", "device"), TEXT),
    **dict.fromkeys(("n_heads", "random_init"), COUNT),
}
LABELS = {"note": PROSE, "phases": TEXTS}
_MEASURED = {**OPTIONS, **LABELS, "probes": TEXTS}
_CHOICE = {"match": TEXTS, "every": COUNT}

_NAMES = dict.fromkeys(("source", "model"), TEXT)
MODEL = {**_NAMES, **_MEASURED, **dict.fromkeys(("checkpoint", "revision", "phase"), TEXT), "step": COUNT}
SWEEP = {**_NAMES, **_MEASURED, **_CHOICE}
CAPTURES = {
    **_NAMES,
    **LABELS,
    **dict.fromkeys(("checkpoint", "probe", "revision", "split", "phase", "backend", "device"), TEXT),
    **dict.fromkeys(("n_layers", "n_heads", "n_kv_heads", "max_samples", "sample_heads"), COUNT),
    **dict.fromkeys(("step", "seed", "components", "workers"), COUNT),
    **dict.fromkeys(("layers", "heads"), SELECTION),
    "kinds": TEXTS,
}
RESULTS = {**_NAMES, **LABELS, **dict.fromkeys(("checkpoint", "probe"), TEXT), "n_layers": COUNT}
METADATA = dict.fromkeys(
    ("file", "table", "model", "model_column", "checkpoint_column", "step_column", "decimal"), TEXT
)

SOURCES = {"models": MODEL, "sweeps": SWEEP, "captures": CAPTURES, "results": RESULTS}
# What a family gives to each kind of entry, unless the entry says otherwise.
INHERITED = {
    "models": _MEASURED,
    "sweeps": _MEASURED | _CHOICE,
    "captures": {**LABELS, "layers": SELECTION, "n_heads": COUNT, "device": TEXT},
    "results": LABELS,
}
FAMILY = {**INHERITED["sweeps"], **dict.fromkeys(SOURCES, ENTRIES)}

# For keys that are right, but in the wrong table.
HINTS = {
    **dict.fromkeys(FAMILY, "It belongs in a family, under [families.NAME]."),
    **dict.fromkeys(PROBE, "It belongs in a probe, under [probes.NAME]."),
    **dict.fromkeys(("title", "sql", "pages"), "It belongs at the top of the file, above every [heading]."),
    "metadata": "Put it at the top of the file, or give each file a [[metadata]] heading.",
    **dict.fromkeys(_CHOICE, "It belongs in a sweep, under [[families.NAME.sweeps]]."),
    "name": "A model's name is given with the key 'model'.",
}
