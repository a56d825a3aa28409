"""The pages of a run and of a diagnosis."""

import html
import re
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_wine

from fewshift.drift.diagnosis import diagnose_shift
from fewshift.findings import Finding, as_json
from fewshift.jobs.job import Job
from fewshift.report.run_page import write_run_page
from fewshift.report.shift import Shift, write_shift_page
from fewshift.tables.names import Roles
from fewshift.training.dataset import build_dataset
from fewshift.training.outcome import KeptColumns, LearningCurve, RepresentationView
from fewshift.training.plan import Settings
from fewshift.training.shift import measure_shift
from fewshift.training.train import train

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning"),
]

SHIFT = ["verdict", "ranking", "distributions", "mix", "notes"]
MODEL = ["decision", "recipes", "scores", "calibration", "confusion"]
SUMMARY = {
    **dict.fromkeys(("score", "decision", "health", "incumbent", "shift", "waiting", "card")),
    "name": "cellar",
    "run_id": "abc",
    "version": 2,
    "champion": 1,
    "outcome": "held",
    "awaiting_approval": False,
    "degraded": False,
    "reason": "Run `fewshift suggest <name>` next.",
    "rows": {"target": 0, "target_labelled": 0},
    "segments": [],
    "evidence": {},
    "labels_arrive": False,
    "repeated_notes": [],
}


def trained_on_wine(target_labels=0, classes=3, **settings):
    """The shift and the outcome of a run with awkward names and two damaged features."""
    wine = load_wine(as_frame=True)
    labels = np.array(["<i>red</i>", "$y_1$", "白"])[wine.target % classes]
    frame = wine.data.rename(columns={"proline": "<b>$x$</b> 半径"}).assign(label=labels)
    source, target = frame[::2], None
    if target_labels is not None:
        target = frame[1::2].sample(frac=1, random_state=0).reset_index(drop=True)
        target["<b>$x$</b> 半径"] *= 10
        target["flavanoids"] = np.roll(target["flavanoids"], 1)
        target.loc[target_labels:, "label"] = None
    data = build_dataset(source, target, Roles(label="label"))
    diagnosis = measure_shift(data)
    shift = diagnosis and Shift(diagnosis, data.source.values, data.target.values, data.classes)
    return shift, train(data, Settings(recipes=["lightgbm"], **settings), diagnosis=diagnosis)


def run_page(shift=None, subject=None, findings=(), **keys):
    summary, job = SUMMARY | as_json(findings) | keys, Job(name="cellar", label="y", source="x.csv")
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/new/report.html"
        return write_run_page(path, summary, job, {"source": "a&b.csv"}, shift, subject)


def shift_of(source, target, labels=None, classes=()):
    names = [f"x{column}" for column in range(source.shape[1])]
    diagnosis = diagnose_shift(source, target, names, source_labels=labels)
    return Shift(diagnosis, source, target, classes)


def shift_page(folder, *tables):
    return write_shift_page(folder / "shift.html", shift_of(*tables), [], {})


def sections(page):
    return re.findall(r'<(?:section|header) id="([^"]+)"', page)


@pytest.fixture(scope="module")
def full_run():
    """A run with every section, an alert and a failed recipe."""
    shift, outcome = trained_on_wine(target_labels=40)
    points = np.arange(24.0).reshape(12, 2)
    failed = replace(outcome.baseline, name="mine", source=None, target=None, error="<oops>")
    outcome = replace(
        outcome,
        recipes=(*outcome.recipes, failed),
        learning_curve=LearningCurve("linear", np.array([10, 30, 90]), np.array([0.7, 0.9, 0.95])),
        selections=(KeptColumns("keep 1", ("ash",), ("<b>hue</b>",)),),
        representations=(RepresentationView("iml", points, np.arange(12) % 4 - 1, points + 1),),
    )
    alert = Finding("degraded", "The champion is <em>degraded</em>.", "alert")
    return shift, outcome, [alert, Finding("odd", "One ` alone.")]


@pytest.fixture(scope="module")
def page(full_run):
    return run_page(*full_run)


def test_a_run_shows_its_sections_in_order(page):
    assert sections(page) == [
        "verdict",
        *MODEL,
        "learning-curve",
        "reliance",
        "selections",
        "representations",
        *SHIFT[1:],
    ]
    assert "40 labelled target rows" in page and "Failed: &lt;oops&gt;" in page
    assert "<code>fewshift suggest &lt;name&gt;</code>" in page and "One ` alone." in page


def test_the_page_refers_to_nothing_outside_itself(page):
    assert set(re.findall(r'(?:src|href)="([^:"]*)', page)) == {"data"}
    assert not re.search(r"<script|<link|@import|url\(", page)


def test_scores_on_the_source_are_not_passed_off_as_the_targets():
    page = run_page(*trained_on_wine(target_labels=0))
    assert sections(page)[:6] == ["verdict", *MODEL]
    assert "89 labelled source rows" in page and "do not say how the model does on the" in page


def test_a_run_without_a_target_has_no_diagnosis():
    page = run_page(*trained_on_wine(target_labels=None, classes=2))
    assert sections(page)[:6] == ["verdict", *MODEL] and "ranking" not in sections(page)


def test_threads_write_the_same_page(full_run):
    with ThreadPoolExecutor(2) as pool:
        pages = pool.map(lambda _: run_page(*full_run), range(2))
    # Matplotlib draws the ids inside an image at random, at a fixed length.
    outlines = {re.sub(r"base64,[^\"]+", lambda image: str(len(image[0])), page) for page in pages}
    assert len(outlines) == 1


def test_a_diagnosis_alone_gives_the_verdict(tmp_path):
    X, y = load_breast_cancer(return_X_y=True)
    target = X[1::2].copy()
    target[:, 3], target[:, 8] = 0, target[:, 8] * 10
    page = shift_page(tmp_path, X[::2], target, y[::2])
    assert sections(page) == SHIFT
    assert "<h1>1 of 30 features is broken, and 1 moved</h1>" in page and "Stuck at 0" in page


def test_the_verdict_tells_a_new_mix_from_new_features():
    X, y = load_breast_cancer(return_X_y=True)
    same, ill = X[1::2], X[1::2][y[1::2] == 0]
    assert shift_of(X[::2], same, y[::2]).verdict[0] == "No shift was found"
    headline, sentences = shift_of(X[::2], ill, y[::2], ["ill", "well"]).verdict
    assert headline == "The class mix changed, but the features did not"
    assert "class ill went from 36%" in sentences[0]
    assert "Without labels" in shift_of(X[::2], ill).verdict[1][-1]


def test_a_wide_table_gives_a_small_page(tmp_path):
    source, target = np.random.default_rng(0).normal(size=(2, 40, 1500)).clip(0)
    page = shift_page(tmp_path, sparse.csr_array(source), sparse.csr_array(target + 3))
    assert len(page) < 600_000 and "the worst of 1,490" in page


@pytest.mark.parametrize("rows", [1, 60])
def test_empty_constant_and_extreme_columns_are_drawn(tmp_path, rows):
    x = np.linspace(0, 1, 60)
    source = np.c_[x, x, x * np.nan, x > 0.5, 1e15 + x, x * 1e-30]
    target = np.c_[x * np.nan, x * 0, x, x > 0.95, 1e15 + x + 1, x * 1e30][:rows]
    assert "distributions" in sections(shift_page(tmp_path, source, target))


def test_a_browser_shows_the_page_offline_and_in_a_sandboxed_frame(page, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("Chromium is not installed")
    (path := tmp_path / "report.html").write_text(page, encoding="utf-8")
    with playwright.sync_playwright() as driver:
        tab = driver.chromium.launch(executable_path=chromium).new_page(offline=True)
        problems = []
        tab.on("requestfailed", lambda request: problems.append(request.url))
        tab.on("console", lambda message: problems.append(message.text))
        tab.goto(path.as_uri())
        widths = tab.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) >= 8 and min(widths) > 0 and not problems
        assert tab.get_by_role("alert").inner_text().endswith("is <em>degraded</em>.")
        assert tab.evaluate("document.documentElement.scrollHeight") <= 720
        for fold in tab.locator(".fold > summary").all():
            fold.click()
        assert "<b>$x$</b> 半径" in tab.inner_text("#ranking")
        assert "<i>red</i>" in tab.inner_text("#confusion")
        tab.set_viewport_size({"width": 380, "height": 700})
        assert tab.evaluate("document.documentElement.scrollWidth") <= 380
        tab.goto("about:blank")
        framed = html.escape(page)
        tab.set_content(f'<iframe sandbox srcdoc="{framed}"></iframe>')
        assert (
            tab.frame_locator("iframe").locator("h1").inner_text().startswith("Version 2 is held")
        )


def test_the_first_screen_has_the_columns_that_moved_with_their_importance():
    source, target = np.random.default_rng(0).normal(size=(2, 300, 4))
    schema = SimpleNamespace(names=("x0", "x1", "x2", "x3"))
    importances = np.array([0.28, 0.7, 0.02, 0])
    champion = SimpleNamespace(schema=schema, importances=importances, word_uses=(), described=str)
    shift = shift_of(source, target + np.array([1, 0, 5, 9]))
    page = run_page(shift, champion, undone=[{"columns": ["x2"], "text": "A new unit."}])
    first = " ".join(re.sub("<[^>]*>", " ", page.split("<header")[1].split("</header>")[0]).split())
    assert "3 columns moved or broke, with 30% of the importance" in first
    assert re.search(r"x0 moved 28% .* x2 undone 2% .* x3 \w+ not used .* x1 70% ", first)
    assert "Undone A new unit." in first


@pytest.mark.parametrize(("gate_rows", "groups"), [(90, 1), (40, 2)])
def test_only_scores_of_the_same_rows_are_drawn_together(gate_rows, groups):
    score = {"metric": "f1", "value": 0.8, "low": 0.7, "high": 0.9, "rows": 90, "chance": 0.2}
    score |= {"rests_on": "target", "forecast": False, "baseline_name": "LightGBM"}
    score |= {"baseline": 0.6, "baseline_low": 0.55, "baseline_high": 0.75}
    gate = {"metric": "f1", "rows": gate_rows, "chance": 0.2, "challenger": 0.8}
    gate |= {"champion": 0.5, "champion_low": 0.35, "champion_high": 0.55}
    page = run_page(score=score, evidence=gate, positive=None)
    picture = page.partition('id="comparison"')[2].partition("</figure>")[0]
    assert picture.count("<h3>") == groups
    # The axis runs from 0.15 to 0.95.
    spans = dict(re.findall(r'interval (\w+)".*?"span" x1="(.*?)%"', picture, re.S)[::-1])
    assert spans == {"challenger": "68.8", "champion": "25.0", "baseline": "50.0"}


def test_notes_of_the_run_before_are_folded():
    notes = [Finding("gaps", f"Gaps in {name}.", columns=(name,)) for name in ("x1", "x2")]
    shown, folded = run_page(findings=notes, repeated_notes=["Gaps in x1."]).split("<details>")
    assert "Gaps in x2." in shown and "Gaps in x1." in folded and "Gaps in x1." not in shown


@pytest.mark.parametrize(
    ("classes", "decision", "plots"),
    [(2, {"costs": {"missed": 10, "false_alarm": 1}}, 2), (3, {"costs": {"白": {"$y_1$": 5}}}, 1)],
)
def test_costs_are_drawn_where_one_class_is_flagged(classes, decision, plots):
    page = run_page(*trained_on_wine(40, classes, decision=decision))
    section = page.partition('id="decision"')[2].partition("</section>")[0]
    assert (section.count("<img"), "cost per row" in section) == (plots, plots == 2)
