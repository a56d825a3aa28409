from pathlib import Path

import pytest

from fewshift.registry.runs import last_run


def test_a_backtest_leaves_a_plot_and_one_run_and_registers_nothing(bare_desk):
    desk = bare_desk
    for week in range(4):
        desk.save(desk.table(90, seed=week, first_id=1000 * week), f"weeks/{week}.csv")
    job = desk.job(watch="weeks", id="id", recipes=["logistic"], promotion={"rule": "fresh"})
    found = desk.json("backtest", job, "--labels-per-period", 30)
    assert [(p["trained_on"], p["labels"]) for p in found["periods"]] == [
        ("1.csv", 120),
        ("2.csv", 150),
    ]
    assert min(found["mean"].values()) > 0.85
    assert Path(found["plot"]).read_bytes().startswith(b"\x89PNG")
    client = desk.store.client
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    (run,) = client.search_runs(experiments)
    assert run.data.metrics["mean_gated"] == pytest.approx(found["mean"]["gated"])
    assert [m.step for m in client.get_metric_history(found["run_id"], "lightgbm")] == [2, 3]
    assert not client.search_registered_models() and last_run(desk.store, "m") is None
    assert not (desk.root / "data_contracts").exists()
    costs = {"costs": {"missed": 3, "false_alarm": 1}}
    job = desk.job(watch="weeks", id="id", recipes=["logistic"], decision=costs)
    result = desk.run("backtest", job, "--periods", 3, "--delay", 1)
    assert "a row less than never retrained" in result.stdout.replace("more", "less")
    assert "The gated champion costs" in result.stdout and "Training 2 of 2" in result.stderr
