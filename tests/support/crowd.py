"""Writers, readers and cleaners for one warehouse, each to be run in a process of its own."""

import time

from eigenhouse.warehouse import connect, vacuum
from tests.support.rows import fetch, put

N_HEADS = 20


def write(warehouse, writer, n_rounds):
    """Add checkpoints of one model, and keep replacing a job that every writer wants."""
    for round_ in range(n_rounds):
        stamp = writer + round_ / 100
        heads = [{"layer": 0, "head": head} for head in range(N_HEADS)]
        tables = {
            "qk_pca": [head | {"pc": 0, "r_q": stamp} for head in heads],
            "head_position": [head | {"kind": "q", "position_variance": stamp} for head in heads],
        }
        put("run", f"{writer}-{round_}", warehouse=warehouse, step=100 * writer + round_, **tables)
        put("contested", warehouse=warehouse, **tables)


def read(warehouse, stop):
    """Until the file `stop` appears, check that every job is whole. Return how many each look found."""
    seen = []
    while not seen or not stop.exists():
        with connect(warehouse) as connection:
            jobs = connection.sql(
                "select count(*), bool_and(r_q is not distinct from position_variance), count(distinct r_q), "
                "bool_and(model = 'contested' or step is not null) "
                "from qk_pca full join head_position using (model, checkpoint, head) "
                "left join checkpoints using (model, checkpoint) group by model, checkpoint"
            ).fetchall()
            assert connection.sql("from warnings where kind = 'damaged'").fetchall() == []
        assert set(jobs) <= {(N_HEADS, True, 1, True)}
        seen.append(len(jobs))
    return seen


def clean(warehouse, stop, grace_hours):
    """Vacuum until the file `stop` appears. Return the number of files deleted."""
    deleted = 0
    while not stop.exists():
        deleted += vacuum(warehouse=warehouse, grace_hours=grace_hours).n_deleted
    return deleted + vacuum(warehouse=warehouse, grace_hours=grace_hours).n_deleted


def totals(warehouse):
    """Return the number of rows and their range for each job of `qk_pca`, with its place in training."""
    rows = fetch(
        "select model, checkpoint, probe, count(*), min(r_q), max(r_q), any_value(step) "
        "from qk_pca join checkpoints using (model, checkpoint) group by all",
        warehouse,
    )
    return {row[:3]: row[3:] for row in rows}


def assert_between(found, before, after):
    for job in found.keys() | before.keys() | after.keys():
        assert found.get(job) in (before.get(job), after.get(job)), job


def watch(warehouse, stop, before, after):
    """Until the file `stop` appears, check that each job is as `before` or as `after`. Count the looks."""
    n_looks = 0
    while not n_looks or not stop.exists():
        found = totals(warehouse)
        added = {job: found.pop(job) for job in list(found) if job[1].startswith("added")}
        assert all(n_rows == N_HEADS for n_rows, *_ in added.values())
        assert_between(found, before, after)
        n_looks += 1
    return n_looks


def add(warehouse, stop):
    """Until the file `stop` appears, add checkpoints to a run. Return their `totals`."""
    added = {}
    while not added or not stop.exists():
        step = 1000 + len(added)
        rows = [{"layer": 0, "head": head, "pc": 0, "r_q": 0.5} for head in range(N_HEADS)]
        key = put("run", f"added-{step}", warehouse=warehouse, step=step, qk_pca=rows)
        added[key.model, key.checkpoint, key.probe] = (N_HEADS, 0.5, 0.5, step)
        time.sleep(0.05)
    return added
