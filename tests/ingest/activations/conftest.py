import functools
import itertools
from contextlib import ExitStack

import numpy as np
import pytest

from eigenhouse.ingest import ingest_model
from tests.support.models import is_beyond_transformers, save_ids, save_model
from tests.support.rows import querying


class Stored:
    """What the warehouse holds when it is first asked. All its queries share one connection."""

    def __init__(self, connections):
        self._connect = functools.cache(lambda: connections.enter_context(querying()))

    def rows(self, query):
        return self._connect()(query).fetchall()

    def numbers(self, table, columns, where="true"):
        """Return `columns` in the order of the table's key, with NaN for NULL."""
        key = {"head_pca": "kind, pca_dim", "head_position": "kind", "qk_projections": "kind, point"}
        order = f"layer, head, {key.get(table, 'pc')}"
        return np.array(self.rows(f"select {columns} from {table} where {where} order by {order}"), float)

    def warning(self, kind):
        return " ".join(text for (text,) in self.rows(f"select message from warnings where kind = '{kind}'"))


@pytest.fixture
def measure(tmp_path):
    """Ingest a model's activations on token ids, as the probe `p` unless told otherwise."""
    numbers = itertools.count()

    def run(source, ids=None, **options):
        path = save_ids(tmp_path / f"ids-{next(numbers)}.npy", ids)
        ingest_model(source, **{"only": "activations", "probe": "p", "token_ids": path, **options})
        return Stored(connections)

    with ExitStack() as connections:
        yield run


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    """The folder of a tiny Llama with its tokenizer. Do not change it."""
    return save_model(tmp_path_factory.mktemp("models") / "llama")


@pytest.fixture(autouse=True)
def within_transformers(request):
    family = getattr(getattr(request.node, "callspec", None), "params", {}).get("family")
    if is_beyond_transformers(family):
        pytest.skip(f"this transformers cannot capture {family}")
