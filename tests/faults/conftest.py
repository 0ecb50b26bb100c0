"""A small real warehouse, and the commands that change it."""

import shutil
from collections import defaultdict
from typing import NamedTuple

import pytest

from eigenhouse.ingest import ingest_model
from eigenhouse.warehouse import check
from tests.support.models import save_ids, save_model
from tests.support.rows import querying


class Scene(NamedTuple):
    """`start` holds the models `a` and `b`, and the unused files of a replaced job."""

    start: object
    commands: dict

    def copy(self, warehouse):
        shutil.rmtree(warehouse, ignore_errors=True)
        return shutil.copytree(self.start, warehouse)

    @staticmethod
    def jobs(warehouse):
        """Return each job's rows by table, after checking that nothing is damaged."""
        assert check(warehouse=warehouse).damage == []
        found = defaultdict(lambda: defaultdict(list))
        with querying(warehouse) as query:
            for (table,) in query("select distinct unnest(tables) from jobs").fetchall():
                for row in query(f"from {table} order by all").fetchall():
                    found[row[:2] if table == "weight_spectra" else row[:3]][table].append(row)
            assert query("select count(*) from jobs").fetchall() == [(len(found),)]
        return dict(found)


@pytest.fixture(scope="package")
def scene(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    old, new = (save_model(folder / str(seed), seed=seed, tokenizer=False) for seed in (0, 1))
    ids = save_ids(folder / "ids.npy")
    for model, force in (("a", False), ("b", False), ("b", True)):
        options = {"token_ids": ids, "pre_rope": True, "step": 1, "force": force}
        ingest_model(old, warehouse=folder / "start", model=model, **options)
    ingest = ["ingest", "model", new, "--token-ids", ids, "--pre-rope", "--checkpoint", "main", "--step", 2]
    commands = {
        "ingest": [*ingest, "--model", "c"],
        "replace": [*ingest, "--model", "a"],
        "rm": ["rm", "a", "--yes"],
        "vacuum": ["vacuum", "--grace-hours", 0],
    }
    return Scene(folder / "start", commands)
