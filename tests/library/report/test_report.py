import html
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_breast_cancer

from fewshift.drift.diagnosis import diagnose_shift
from fewshift.report.run_page import ReportContent, representation_pictures, write_report
from fewshift.report.shift_section import shift_verdict

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning"),
]

SHIFT = ["verdict", "ranking", "distributions", "mix"]
MODEL = ["decision", "recipes", "scores", "calibration", "confusion"]


def page_of(content, folder):
    return write_report(folder / "new" / "report.html", content).read_text(encoding="utf-8")


def sections(page):
    return re.findall(r'<(?:section|header) id="([^"]+)"', page)


def shift_content(source, target, labels=None):
    names = [f"x{column}" for column in range(source.shape[1])]
    diagnosis = diagnose_shift(source, target, names, source_labels=labels)
    return ReportContent("shift", diagnosis=diagnosis, source=source, target=target)


def test_a_run_shows_its_sections_in_order(full_content, tmp_path):
    page = page_of(full_content, tmp_path)
    assert sections(page) == [
        "verdict",
        *MODEL,
        "learning-curve",
        "reliance",
        "selections",
        "representations",
        *SHIFT[1:],
        "notes",
    ]
    assert "40 labelled target rows" in page and "Failed: &lt;oops&gt;" in page
    assert "<code>fewshift suggest &lt;name&gt;</code>" in page and "One ` alone." in page


def test_the_page_refers_to_nothing_outside_itself(full_content, tmp_path):
    page = page_of(full_content, tmp_path)
    assert set(re.findall(r'(?:src|href)="([^:"]*)', page)) == {"data"}
    assert not re.search(r"<script|<link|@import|url\(", page)


def test_scores_on_the_source_are_not_passed_off_as_the_targets(run_content, tmp_path):
    page = page_of(run_content(target_labels=0), tmp_path)
    assert sections(page)[:6] == ["verdict", *MODEL]
    assert "89 labelled source rows" in page and "do not say how the model does on the" in page


def test_a_run_without_a_target_has_no_diagnosis(run_content, tmp_path):
    page = page_of(run_content(target_labels=None, classes=2), tmp_path)
    assert sections(page)[:6] == ["verdict", *MODEL] and "overall shift" not in page


def test_threads_write_the_same_page(full_content, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        pages = pool.map(lambda name: page_of(full_content, tmp_path / name), "ab")
    # Matplotlib draws the ids inside an image at random, at a fixed length.
    outlines = {re.sub(r"base64,[^\"]+", lambda image: str(len(image[0])), page) for page in pages}
    assert len(outlines) == 1


def test_a_diagnosis_alone_gives_the_verdict(tmp_path):
    X, y = load_breast_cancer(return_X_y=True)
    target = X[1::2].copy()
    target[:, 3], target[:, 8] = 0, target[:, 8] * 10
    page = page_of(shift_content(X[::2], target, y[::2]), tmp_path)
    assert sections(page) == SHIFT
    assert "<h1>1 of 30 features is broken, and 1 moved</h1>" in page and "Stuck at 0" in page


def test_the_verdict_tells_a_new_mix_from_new_features():
    X, y = load_breast_cancer(return_X_y=True)
    same, ill = X[1::2], X[1::2][y[1::2] == 0]
    assert shift_verdict(shift_content(X[::2], same, y[::2]).diagnosis)[0] == "No shift was found"
    headline, sentences = shift_verdict(
        shift_content(X[::2], ill, y[::2]).diagnosis, ["ill", "well"]
    )
    assert headline == "The class mix changed, but the features did not"
    assert "class ill went from 36%" in sentences[0]
    assert "Without labels" in shift_verdict(shift_content(X[::2], ill).diagnosis)[1][-1]


def test_a_wide_table_gives_a_small_page(tmp_path):
    source, target = np.random.default_rng(0).normal(size=(2, 40, 1500)).clip(0)
    page = page_of(shift_content(sparse.csr_array(source), sparse.csr_array(target + 3)), tmp_path)
    assert len(page) < 600_000 and "the worst of 1,490" in page


@pytest.mark.parametrize("rows", [1, 60])
def test_empty_constant_and_extreme_columns_are_drawn(tmp_path, rows):
    x = np.linspace(0, 1, 60)
    source = np.c_[x, x, x * np.nan, x > 0.5, 1e15 + x, x * 1e-30]
    target = np.c_[x * np.nan, x * 0, x, x > 0.95, 1e15 + x + 1, x * 1e30][:rows]
    assert "distributions" in sections(page_of(shift_content(source, target), tmp_path))


def test_a_browser_shows_the_page_offline_and_in_a_sandboxed_frame(full_content, tmp_path):
    playwright = pytest.importorskip("playwright.sync_api")
    if (chromium := shutil.which("chromium")) is None:
        pytest.skip("Chromium is not installed")
    path = write_report(tmp_path / "report.html", full_content)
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
        framed = html.escape(path.read_text(encoding="utf-8"))
        tab.set_content(f'<iframe sandbox srcdoc="{framed}"></iframe>')
        assert tab.frame_locator("iframe").locator("h1").inner_text() == "Version 2 is held"


@pytest.mark.parametrize(
    ("importances", "headline", "footnote"),
    [
        ([0.7, 0.28, 0.02, 0], "'x0' has 70% of the model's importance, and it moved.", "'x2'"),
        ([0.02, 0.98, 0, 0], "relies most on 'x1'. No column that matters has shifted.", "'x0'"),
    ],
)
def test_a_shift_is_the_headline_only_in_a_column_that_matters(
    importances, headline, footnote, tmp_path
):
    source, target = np.random.default_rng(0).normal(size=(2, 300, 4))
    schema = SimpleNamespace(names=("x0", "x1", "x2", "x3"))
    champion = SimpleNamespace(schema=schema, importances=np.array(importances), word_uses=())
    content = replace(shift_content(source, target + np.array([1, 0, 5, 9])), champion=champion)
    content = replace(content, findings=[("Why", "Nothing is new.")])
    verdict, rest = html.unescape(page_of(content, tmp_path)).split("</header>")
    assert headline in (verdict if "moved" in headline else rest)
    assert f"of little importance: {footnote}." in rest
    assert re.search(r"not used: [^.]*'x3'", rest)


def test_notes_of_the_run_before_are_folded_whatever_their_counts(tmp_path):
    notes = ("1,200 gaps in 'x1'.", "3 gaps in 'x2'.")
    content = ReportContent("m", "Held", notes=notes, earlier_notes=("17 gaps in 'x1'.",))
    shown, folded = html.unescape(page_of(content, tmp_path)).split("<details>")
    assert notes[1] in shown and notes[0] in folded and notes[0] not in shown


def test_each_representation_has_a_picture(full_content):
    pictures = representation_pictures(full_content.outcome)
    assert list(pictures) == ["iml"] and pictures["iml"].startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("classes", "decision", "plots"),
    [(2, {"costs": {"missed": 10, "false_alarm": 1}}, 2), (3, {"costs": {"白": {"$y_1$": 5}}}, 1)],
)
def test_costs_are_drawn_where_one_class_is_flagged(
    run_content, tmp_path, classes, decision, plots
):
    page = page_of(run_content(40, classes, decision=decision), tmp_path)
    section = page.partition('id="decision"')[2].partition("</section>")[0]
    assert (section.count("<img"), "cost per row" in section) == (plots, plots == 2)
