"""What each page says about where its numbers came from, and why to doubt them."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from eigenhouse.reports.layout.parts import Page
from eigenhouse.reports.reading.inventory import Model, names
from eigenhouse.reports.reading.queries import one_of
from eigenhouse.reports.reading.reader import Reader, Row

# Checkpoints that were measured alike share a row, so a probe that changed along the way shows as two.
_PROBES = """
select probe, if(rotates is false, 'no rotation', stage) as stage, context_length, n_sequences,
    n_tokens, left(input_hash, 8) as input_hash,
    if(count(distinct model) > 8, count(distinct model) || ' models',
        string_agg(distinct model, ', ' order by model)) as models,
    count(*) as n_checkpoints
from probes left join (
    select model, checkpoint, probe, bool_or(uses_rope) as rotates from qk_pca where {scope} group by all
) using (model, checkpoint, probe)
where {scope} group by all order by all
"""
_UNLIKE = """
select count(distinct context_length) > 1 as "context length", count(distinct stage) > 1 as "RoPE stage"
from probes where {scope}
"""
_VERSIONS = """
select library, string_agg(distinct version, ', ' order by version) as versions
from (
    select unnest(map_keys(known)) as library, unnest(map_values(known)) as version
    from (select distinct versions::json::map(varchar, varchar) as known from jobs where {scope})
)
group by library order by library
"""


class Provenance(NamedTuple):
    probes: pa.Table | None
    versions: list[Row]
    warnings: list[Row]


def scope(models: Sequence[Model], probe: str | None = None) -> list[str]:
    """Return the conditions for rows about these models, on `probe` or any of theirs, or about none."""
    probes = [probe] if probe else sorted({name for model in models for name in model.probes})
    return [
        f"({one_of(key, of)} or {key} is null)" for key, of in (("model", names(models)), ("probe", probes))
    ]


def unlike_probes(reader: Reader, where: Sequence[str]) -> str:
    """Return a sentence to append if results that are compared share a probe's name but not its settings."""
    (found,) = reader.rows(_UNLIKE.format(scope=" and ".join(where)))
    differing = " and ".join(setting for setting, differs in found.items() if differs)
    return differing and f" These models’ probes differ in {differing}, which alone can move correlations."


def provenance(page: Page, models: Sequence[Model], warnings: Sequence[Row]) -> Provenance:
    """Return the probes, library versions and warnings that bear on a page."""
    shown = [model for model in models if not page.models or model.name in page.models]
    conditions = scope(shown, page.probe)
    if not page.lists_probes:
        conditions.append("probe is null")
    probes, versions = (sql.format(scope=" and ".join(conditions)) for sql in (_PROBES, _VERSIONS))
    stored = {manifest.key.model for manifest in page.reader.snapshot.manifests} | {*page.models, None}
    is_of_any_probe = page.lists_probes and page.probe is None
    found = [
        row
        for row in warnings
        if row["model"] in stored and (is_of_any_probe or row["probe"] in (None, page.probe))
    ]
    return Provenance(
        page.reader.table(probes) if page.lists_probes else None, page.reader.rows(versions), found
    )
