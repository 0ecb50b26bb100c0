"""`eigenhouse ingest diff`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from eigenhouse import ingest
from eigenhouse.cli import flags
from eigenhouse.cli.outcome import finish

commands = Typer()


@commands.command("diff")
def ingest_diff(
    source: Annotated[str, Argument(help="The tuned or later checkpoint: a Hub id, folder or weights file.")],
    base: Annotated[str, Option(help="The checkpoint that it was trained from, in any of those forms.")],
    warehouse: flags.Warehouse = None,
    model: flags.NewModel = None,
    checkpoint: flags.NewCheckpoint = None,
    revision: flags.Revision = None,
    base_model: Annotated[str | None, Option(help="As --model, for the base.")] = None,
    base_checkpoint: Annotated[str | None, Option(help="As --checkpoint, for the base.")] = None,
    base_revision: Annotated[str | None, Option(help="As --revision, for the base.")] = None,
    layers: flags.Layers = None,
    n_heads: Annotated[int | None, Option(help="Number of heads, where the files do not say.")] = None,
    stack: Annotated[str | None, Option(help="Compare the encoder, decoder or vision stack of both.")] = None,
    layout: Annotated[
        Path | None, Option(help="A TOML file that gives your own tensors their roles.")
    ] = None,
    weights: Annotated[str | None, Option(help="Which set of weights to read, such as ema.")] = None,
    base_weights: Annotated[str | None, Option(help="As --weights, for the base.")] = None,
    force: flags.Force = False,
) -> None:
    """Measure the exact update from a base to a checkpoint, head by head."""
    from eigenhouse.warehouse.basics.names import quote_text
    from eigenhouse.warehouse.querying.catalog import Catalog
    from eigenhouse.warehouse.storage.store import Store

    outcome = ingest.ingest_diff(
        source,
        base=base,
        warehouse=warehouse,
        model=model,
        checkpoint=checkpoint,
        revision=revision,
        base_model=base_model,
        base_checkpoint=base_checkpoint,
        base_revision=base_revision,
        layers=layers,
        n_heads=n_heads,
        stack=stack,
        layout=layout,
        weights=weights,
        base_weights=base_weights,
        force=force,
    )
    finish(outcome)
    key = ", ".join(quote_text(str(part)) for part in [*outcome.stored, *outcome.skipped][0][:3])
    catalog = Catalog(Store(warehouse))
    with catalog.connection:
        catalog.define(["changes_by_model"])
        totals = catalog.connection.sql(
            "select relative_change, n_matrices from builtin.changes_by_model where relative_change is not "
            f"null and (model, checkpoint, 'diff:' || base_model || '@' || base_checkpoint) = ({key})"
        )
        for change, count in totals.fetchall():
            print(
                f"Relative change over {count:,} matrices: {change:.3g}. For the parts, query "
                "changes_by_matrix, changes_by_depth or weight_changes."
            )
