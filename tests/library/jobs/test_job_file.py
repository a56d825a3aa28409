from pathlib import Path

import pytest

from fewshift.errors import InputError
from fewshift.jobs.job import Job
from fewshift.jobs.job_file import job_text, load_job

START = "name: m\nsource: data/s.csv\nlabel: y\n"
# What 0.3.0 gave. Never record these anew: with another digest, every stored job would retrain.
RELEASED_DIGESTS = {
    "": "400689ed0a7e7010",
    "format: 1": "400689ed0a7e7010",
    "recipe: lightgbm": "b318645bea801060",
    "recipe: smooth-kernel": "fe0d6728f08996fb",
    "recipes: [default, iml, random-trees]": "491a354f44b32279",
    "recipes: {classify: [slow-trees, lda], keep: 0.5}": "a9a368907ce72ba9",
    "recipes: {adapt: units, classify: kernel}": "a9d05739a5297f29",
    "types: {a: text}\nignore: b\nread: {missing: [-9], decimal: ','}"
    "\npromotion: {rule: fresh, min_gain: 0.01}": "531944d1ceb19c96",
    "time: t\nlabel_delay: 36h\ndecision: {recall: 0.8}"
    "\nmax_rows: 5000\nbudget: 30\nretrain_on: labels": "092f86cd34ab8b80",
}


def load(tmp_path, text, **flags):
    (tmp_path / "job.yaml").write_text(text)
    return load_job(tmp_path / "job.yaml", flags)


def test_paths_are_relative_to_the_file_and_flags_override_keys(tmp_path):
    job = load(tmp_path, START + "seed: 3\nread: {decimal: ','}", seed=0, target="t.csv", id=None)
    assert job.source == str(tmp_path / "data" / "s.csv")
    assert job.target == str(Path.cwd() / "t.csv")
    assert (job.seed, job.read.decimal) == (0, ",")


def test_names_and_classes_stay_as_written(tmp_path):
    job = load(tmp_path, "name: 007\nsource: s\nlabel: on\npositive: no\nignore: [1.10]\ntarget:")
    assert (job.name, job.label, job.positive, job.ignore) == ("007", "on", "no", ("1.10",))
    assert job.target is None


def test_numbers_in_a_decision_and_in_a_recipes_slots_are_numbers(tmp_path):
    text = "decision: {costs: {007: {1: 2.5}, 1: {007: 1}}}\n"
    text += "recipes: [lightgbm, {select: transport, keep: [1, 0.5]}]"
    job = load(tmp_path, START + text)
    assert job.decision == {"costs": {"007": {"1": 2.5}, "1": {"007": 1}}}
    assert repr(job.recipes) == "('lightgbm', {'select': 'transport', 'keep': [1, 0.5]})"
    assert load(tmp_path, job_text(job, tmp_path)) == job
    assert load(tmp_path, START + "recipes: {classify: logistic}").recipes == (
        {"classify": "logistic"},
    )


def test_an_incumbent_is_a_uri_or_a_folder_beside_the_job(tmp_path):
    assert load(tmp_path, START, incumbent="models:/old@live").incumbent == "models:/old@live"
    assert load(tmp_path, START + "incumbent: old").incumbent == str(tmp_path / "old")


def test_late_labels_scoring_and_an_encoder_are_read_and_written_back(tmp_path):
    (tmp_path / "encoder").mkdir()
    text = (
        "time: day\nlabel_delay: 90d\ntarget_window: 36h\ndefault_label: no\ntext_model: encoder\n"
    )
    job = load(
        tmp_path, START + text + "score: {input: new, output: out, schedule: {interval: 1h}}"
    )
    assert (job.label_delay, job.target_window, job.default_label) == (90 * 86400, 36 * 3600, "no")
    assert (job.score.output, job.text_model) == (str(tmp_path / "out"), str(tmp_path / "encoder"))
    written = job_text(job, tmp_path)
    assert str(tmp_path) not in written and load(tmp_path, written) == job
    assert load(tmp_path, START + "text_model: Xenova/model").text_model == "Xenova/model"


def test_events_are_read_and_written_back_and_only_their_place_is_no_setting(tmp_path):
    text = START + "time: t\nevents: {orders: {table: o.csv, key: who, time: at, lag: 1d}}"
    job = load(tmp_path, text)
    assert (job.events["orders"].table, job.events["orders"].lag) == (f"{tmp_path}/o.csv", 86400)
    written = job_text(job, tmp_path)
    assert str(tmp_path) not in written and load(tmp_path, written) == job
    moved, slower = (load(tmp_path, text.replace(*to)) for to in [("o.csv", "p"), ("1d", "2d")])
    assert moved.settings_digest() == job.settings_digest() != slower.settings_digest()


def test_a_written_job_reads_back_equal(tmp_path):
    job = load(tmp_path, START + "positive: 'null'\nschedule: {interval: 6h}\nrecipe: lightgbm")
    assert job.schedule.interval == 21600
    assert load(tmp_path, job_text(job, tmp_path)) == job


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (START + "metrc: f1", "Unknown job key 'metrc'. Did you mean 'metric'?"),
        (START + "promotion: {mingain: 1}", "'promotion.mingain'. Did you mean 'min_gain'?"),
        (START + "read: {decimals: ','}", "Did you mean 'decimal'?"),
        (START + "target: {url: x, query: y}", "Did you mean 'url_env'?"),
        (START + "types: {c: time}", "'time'"),
        (START + "metric: recall", "metric is 'recall'"),
        (START + "promotion: {confidence: 95}", "confidence is 95"),
        (START + "schedule: {cron: x, timezone: Paris}", "no such time zone"),
        (START + "schedule: {timezone: UTC}", "either cron or interval"),
        (START + "label: z", "line 4 is not valid YAML: the key 'label' stands twice"),
        (START + "decision: {recall: 80}", "recall"),
        (START + "recipes: [[a]]", "write a recipe's name"),
        (START + "recipes: {represent: imll}", "imll"),
        (START + "label_delay: 9d", "label_delay needs time"),
        (START + "time: t\nlabel_delay: soon", "a number with a unit"),
        (START + "score: {output: {url_env: DB, tabel: t}}", "Did you mean 'table'?"),
        (START + "score: {output: o, audit: 5}", "score.audit is '5'"),
        (START + "events: {o: {table: o, key: k, time: t}}", "events needs time"),
        (START + "time: t\nevents: {o: {table: o, time: t}}", "No events.o.key"),
        (START + "time: t\nevents: {o: {table: o, key: k, time: t, lags: 1}}", "mean 'lag'?"),
        (START + "time: t\nevents: {a.b: {table: o, key: k, time: t}}", "letters, digits"),
        (START + "format: 9", "Upgrade fewshift"),
        (START + "watch: in\ntarget: t", "leave target out"),
        ("name: ../m\nsource: s\nlabel: y", "may have only letters"),
        ("name: m\nsource: s", "No label"),
        ("a,b\n1,2\n", "is not a job file"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(InputError) as caught:
        load(tmp_path, text)
    assert message in str(caught.value)


@pytest.mark.parametrize(
    "line",
    [
        "target: postgresql://me:s3cret@db/x",
        "target: {url_env: 'postgresql://me:s3cret@db/x', query: q}",
        "webhook: hooks.example/s3cret",
        "incumbent: models://me:s3cret@registry/old/1",
    ],
)
def test_a_secret_in_the_wrong_place_is_not_repeated(tmp_path, line):
    with pytest.raises(InputError) as caught:
        load(tmp_path, START + line)
    assert "s3cret" not in str(caught.value)


@pytest.mark.parametrize("kind", ["number", "boolean", "category", "date", "text", "vector"])
def test_a_column_can_be_given_any_kind(tmp_path, kind):
    assert load(tmp_path, START + f"types: {{c: {kind}}}").roles.types == {"c": kind}


@pytest.mark.parametrize("text", RELEASED_DIGESTS)
def test_a_stored_job_keeps_its_digest_on_every_way_in(tmp_path, text):
    job = load(tmp_path, START + text)
    deployed = Job.model_validate(job.model_dump(mode="json"))
    assert job.settings_digest()[:16] == deployed.settings_digest()[:16] == RELEASED_DIGESTS[text]


def test_old_recipe_names_open_only_in_old_jobs(tmp_path):
    stored = {"format": 1, "name": "m", "source": "s", "label": "y", "recipes": ["smooth-kernel"]}
    job = Job.model_validate(stored)
    assert job.recipes == ({"adapt": "units", "classify": "kernel"},)
    assert job.settings_digest()[:16] == RELEASED_DIGESTS["recipe: smooth-kernel"]
    assert "smooth-kernel" not in job_text(job, tmp_path) + str(job.shown())
    overridden = load(tmp_path, START + "recipe: smooth-kernel", recipes=["lightgbm"])
    assert overridden.settings_digest()[:16] == RELEASED_DIGESTS["recipe: lightgbm"]
    with pytest.raises(InputError, match="Did you mean 'recipes'"):
        load(tmp_path, START + "format: 2\nrecipe: lightgbm")


def test_the_example_jobs_load():
    examples = list((Path(__file__).parents[3] / "flows" / "jobs").glob("*.yaml"))
    assert examples
    for path in examples:
        assert load_job(path, {}).name == path.stem
