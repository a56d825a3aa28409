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


def page(checks=(), decisions=(), champion=1, served=None):
    life = Life("m", champion, False, (), tuple(checks), tuple(decisions), served=served)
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


def test_a_degraded_stretch_stands_once_in_its_latest_words():
    checks = [
        Check(day(n), str(n), "held", 1, degraded=n != 30, health=f"It fell by {n}.")
        for n in range(32)
    ]
    text = text_of(page(checks), "degraded")
    assert text.count("It fell") == 2
    assert "It fell by 29. 30 runs, 2026-03-01 00:00 to 2026-03-30 00:00" in text


def test_the_page_leads_with_what_was_served_and_draws_no_figure_that_labels_cannot_tell():
    entry = dict.fromkeys(("score", "chance", "recall", "cost", "constant_cost"))
    entry |= {"rows": 90, "labelled": 9, "positive_rows": 5, "complete": True, "flag_rate": 0.1}
    periods = [entry | {"period": f"2026-0{n}", "precision": n / 10} for n in (1, 2, 3)]
    served = {"measured_at": day(0), "metric": "f1", "by": "day", "notes": [], "versions": []}
    served |= {"overall": periods[0], "periods": periods}
    header = page(served=served).partition("</header>")[0]
    assert re.findall("</i>([^<]*)", header) == ["precision", "flagged"]
    for period in periods:
        period["score"] = {"value": 0.5, "low": 0.4, "high": 0.6}
    assert re.search("<h3>(.*?)<", page(served=served))[1] == "As served: F1"


def test_scores_of_two_metrics_are_not_drawn_as_one_line():
    checks = [
        Check(day(n), str(n), "held", 1, metric, score=0.8, chance=0.5)
        for n, metric in enumerate(["f1", "f1", "roc_auc"])
    ]
    assert re.findall("<h3>At each run: (.*) on new labels", page(checks)) == ["F1", "ROC AUC"]


def test_a_life_without_runs_or_labels_says_what_is_missing():
    html = page(champion=None)
    assert "There is no champion" in html and "enough new labels" in html and "<img" not in html


def test_the_users_text_stays_text_and_nothing_is_fetched():
    column = ColumnShift(HOSTILE, "moved", 0.4, 1.0)
    figures = {"score": 0.7, "flag_rate": 0.1, "shift": 0.2, "cost": 1.5, "columns": (column,)}
    check = Check(day(0), "a", "held", 1, "f1", HOSTILE, **figures, error=HOSTILE, notes=(HOSTILE,))
    html = page([check], [decision(1, "promoted", 1, 1, reason=HOSTILE)])
    assert "<script" not in html and html.count("&lt;script&gt;") == 8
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
