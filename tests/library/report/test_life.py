"""The page of a model's life, from checks and decisions that are written out here."""

import re
import tempfile
from datetime import UTC, datetime, timedelta

from fewshift.registry.life import Check, ColumnShift
from fewshift.report.life import Life, write_life_page

HOSTILE = "<script>alert(1)</script>$x$"


def day(number):
    return (datetime(2026, 3, 1, tzinfo=UTC) + timedelta(days=number)).isoformat()


def decision(number, action, version, champion, previous=None, reason="Because."):
    return {
        "number": number,
        "time": day(number),
        "action": action,
        "version": version,
        "champion": champion,
        "previous": previous,
        "by": "gate",
        "reason": reason,
        "evidence": {},
    }


def page(checks=(), decisions=(), champion=1):
    life = Life("m", champion, False, (), tuple(checks), tuple(decisions))
    with tempfile.TemporaryDirectory() as folder:
        return write_life_page(f"{folder}/life.html", life)


def text_of(html, section):
    body = re.search(rf'<section id="{section}">(.*?)</section>', html, re.S)[1]
    return " ".join(re.sub(r"<[^>]*>", " ", body).split())


def test_the_headline_dates_the_present_reign():
    decisions = (
        decision(1, "promoted", 1, 1),
        decision(2, "promoted", 2, 2),
        decision(3, "rolled_back", 1, 1, previous=2),
        decision(4, "held", 3, 1),
    )
    life = Life("m", 1, False, (), (), decisions)
    assert life.headline == "Version 1 has been the champion since 2026-03-04"
    assert "2 → 1 rolled back" in text_of(page((), decisions), "decisions")


def test_holds_in_a_row_are_folded_and_none_is_lost():
    holds = [decision(n, "held", n, 1, reason=f"Reason {n}.") for n in range(2, 42)]
    html = page(decisions=[decision(1, "promoted", 1, 1), *holds])
    text = text_of(html, "decisions")
    assert html.count('class="chip held"') == 1 and "2 to 41 held" in text
    assert all(f"Reason {n}." in text for n in range(2, 42))


def test_notes_that_differ_only_in_their_figures_stand_once():
    checks = [
        Check(day(n), str(n), "held", notes=(f"{n + 1} rows lack 'x1'.", "9 rows lack 'x2'."))
        for n in range(30)
    ]
    text = text_of(page(checks), "notes")
    assert text.count("lack") == 2
    assert "30 rows lack &#39;x1&#39;. 30 runs, 2026-03-01 00:00 to 2026-03-30 00:00" in text


def test_scores_of_two_metrics_are_not_drawn_as_one_line():
    checks = [
        Check(day(n), str(n), "held", 1, metric, score=0.8, chance=0.5)
        for n, metric in enumerate(["f1", "f1", "roc_auc"])
    ]
    assert re.findall('alt="(.*) over time"', page(checks)) == ["F1", "ROC AUC"]


def test_a_life_without_runs_or_labels_says_what_is_missing():
    html = page(champion=None)
    assert "There is no champion" in html and "enough new labels" in html and "<img" not in html


def test_the_users_text_stays_text_and_nothing_is_fetched():
    column = ColumnShift(HOSTILE, "moved", 0.4, 1.0)
    figures = {"score": 0.7, "flag_rate": 0.1, "shift": 0.2, "cost": 1.5, "columns": (column,)}
    check = Check(day(0), "a", "held", 1, "f1", HOSTILE, **figures, error=HOSTILE, notes=(HOSTILE,))
    html = page([check], [decision(1, "promoted", 1, 1, reason=HOSTILE)])
    assert "<script" not in html and html.count("&lt;script&gt;") == 7
    assert html.count("<img") == html.count('src="data:image/svg+xml') == 5


def test_only_a_champion_that_failed_probation_gets_a_cross():
    checks = [Check(day(1), "a", "held", 1, "f1", score=0.8, degraded=True, health="It fell.")]
    figures = {"evidence": {"probation": True, "metric": "f1", "champion": 0.3}}
    promoted, sent_back = (
        page(checks, [decision(1, action, 1, 1) | figures])
        for action in ("promoted", "rolled_back")
    )
    assert "failed probation" in sent_back and "failed probation" not in promoted
    assert "Version 1: It fell." in text_of(promoted, "degraded")
