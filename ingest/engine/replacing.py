"""What a job may replace."""

from collections.abc import Callable

from eigenhouse.warehouse.errors import EigenhouseError
from eigenhouse.warehouse.writing import Manifest, Store


def refuse_other_source(
    store: Store,
    model: str,
    checkpoint: str,
    source: str,
    *,
    flag: str,
    weights_hash: Callable[[], str | None],
) -> None:
    """Stop two sets of weights from meeting under a default name. `flag` is what would part them.

    Weights that only moved are the same source. Their hash is asked for only when paths differ.
    """
    for manifest in store.jobs_of(model, checkpoint):
        stored_hash = manifest.checkpoint_facts.get("weights_hash")
        if manifest.source != source and (stored_hash is None or stored_hash != weights_hash()):
            raise other_source_error(manifest, source, flag)


def other_source_error(stored: Manifest, source: str, flag: str) -> EigenhouseError:
    """Return the refusal to let `source` replace `stored` through a default name."""
    return EigenhouseError(
        f"{stored.key.model} at {stored.key.checkpoint} is already stored from {stored.source}, and this is "
        f"{source}. To keep both, pass {flag} with another name. To replace it, pass both --model and "
        "--checkpoint."
    )
