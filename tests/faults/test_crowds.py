"""Several processes on one warehouse."""

from concurrent.futures import ProcessPoolExecutor

from eigenhouse.warehouse import check, connect
from tests.support import crowd, processes
from tests.support.rows import fetch

N_WRITERS, N_ROUNDS = 8, 5


def run_beside(warehouse, stop, others, n_writers=N_WRITERS):
    with ProcessPoolExecutor(n_writers + len(others), processes.context) as pool:
        beside = [pool.submit(function, warehouse, stop, *rest) for function, *rest in others]
        try:
            for writing in [pool.submit(crowd.write, warehouse, n, N_ROUNDS) for n in range(n_writers)]:
                writing.result()
        finally:
            stop.touch()
        return [future.result() for future in beside]


def test_eight_writers_start_a_warehouse_with_readers_beside_them(warehouse, tmp_path):
    for seen in run_beside(warehouse, tmp_path / "stop", [(crowd.read,), (crowd.read,)]):
        assert seen == sorted(seen)

    assert check() == (N_WRITERS * N_ROUNDS + 1, [])
    steps = sorted(100 * writer + round_ for writer in range(N_WRITERS) for round_ in range(N_ROUNDS))
    assert fetch("select list(step order by ordinal) from checkpoints where model = 'run'") == [(steps,)]


def test_vacuum_spares_running_writers_and_open_readers(warehouse, tmp_path):
    crowd.write(warehouse, 9, 1)
    with connect() as opened:
        _, deleted = run_beside(warehouse, tmp_path / "stop", [(crowd.read,), (crowd.clean, 24)], 2)
        assert opened.sql("select distinct r_q from qk_pca").fetchall() == [(9.0,)]
    assert deleted == 0


def test_even_with_no_grace_period_vacuum_takes_nothing_from_a_writer(warehouse, tmp_path):
    crowd.write(warehouse, 9, 1)
    (deleted,) = run_beside(warehouse, tmp_path / "stop", [(crowd.clean, 0)], 2)
    assert deleted >= 2 * 2 * N_ROUNDS  # both files of every replaced job, and those that were merged
    assert len(list(warehouse.glob("data/*"))) == 2 * 2  # for each model and table
    assert check() == (2 * N_ROUNDS + 2, [])


def test_two_ingests_and_a_query_run_at_once(scene, warehouse):
    scene.copy(warehouse)
    commands = [scene.commands["ingest"], scene.commands["replace"], ["sql", "from position_by_depth"]]
    with ProcessPoolExecutor(3, processes.context) as pool:
        assert list(pool.map(processes.run, [[*c, "-w", warehouse] for c in commands])) == [0, 0, 0]
    found = scene.jobs(warehouse)
    spectra = {model: [row[1:] for row in found[model, "main"]["weight_spectra"]] for model in "abc"}
    assert spectra["a"] == spectra["c"] != spectra["b"]
