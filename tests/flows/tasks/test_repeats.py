"""A run that is given exactly what the last one was repeats its findings, and no other does."""

import json

SHORT_WAY = "its findings stand"


def test_only_a_run_with_nothing_new_takes_the_short_way(trained):
    job, client = trained.root / "job.yaml", trained.store.client
    first, second = (trained.run("train", job, "--json") for _ in range(2))
    assert SHORT_WAY not in first.stderr and SHORT_WAY in second.stderr
    summaries = [json.loads(result.stdout) for result in (first, second)]
    ids = [summary.pop("run_id") for summary in summaries]
    summaries[0]["repeated_notes"] = summaries[0]["notes"]
    assert summaries[0] == summaries[1] and summaries[0]["outcome"] == "unchanged"
    full, short = map(client.get_run, ids)
    assert full.data.metrics == short.data.metrics and set(full.data.tags) == set(short.data.tags)
    assert full.data.tags["prefect.flow_run_id"] != short.data.tags["prefect.flow_run_id"]
    assert len(short.inputs.dataset_inputs) == len(full.inputs.dataset_inputs) > 0
    assert len(client.list_artifacts(ids[0])) == len(client.list_artifacts(ids[1]))

    trained.save(trained.table().assign(a="broken"), "source.csv")
    trained.run("train", job, status=3)
