"""What is said of a run's summary."""

import pytest

from fewshift.findings import Finding, as_json
from fewshift.report import verdict
from fewshift.report.summary import flags_nearly_all
from fewshift.report.text import TextTable, markdown

SCORE = {"metric": "f1", "value": 0.5, "low": 0.1, "high": 0.9, "rows": 90, "rests_on": "target"}
GIVES = {"threshold": 0.25, "flag_rate": 0.1, "recall": 0.8, "precision": None, "cost": None}


@pytest.mark.parametrize(
    ("asked", "gives", "expected"),
    [
        (None, {}, "Flags fraud = '1' from a probability of 0.25: 10.0% flagged, 80.0% recall."),
        ({"recall": 0.9}, {}, "0.25, for a recall of 90%: "),
        ({"costs": {"missed": 3000.0, "false_alarm": 1.0}}, {}, "a miss costs 3,000 and a false"),
        (
            {"costs": [[0, 1], [5, 0]]},
            {"threshold": None, "cost": 12345.6, "constant_cost": 2.0},
            "least expected cost: 10.0% flagged, 80.0% recall, a cost of 12,346 a row against 2.000",
        ),
    ],
)
def test_a_decision_is_told_with_its_class_its_aim_and_its_result(asked, gives, expected):
    figures = {"label": "fraud", "positive": 1, "flagging": GIVES | gives}
    assert expected in verdict.decision_sentence(figures | {"decision": asked and {"asked": asked}})


def test_a_score_on_a_handful_says_so():
    score = SCORE | {"rarest_rows": 1, "rarest_class": "fraud", "too_few": True}
    assert verdict.evidence_sentence({"score": score}).endswith(
        "with 1 of the rarest class, 'fraud'. That is too few to tell how good it is."
    )


def test_a_tiny_segment_is_not_called_the_weakest():
    sizes = {"tiny": (0.0, 2), "good": (0.9, 50), "poor": (0.4, 50)}
    segments = [
        {"value": name, "score": {"value": score}, "rows": 100}
        | dict.fromkeys(("rarest_rows", "positive_rows"), rarest)
        for name, (score, rarest) in sizes.items()
    ]
    assert [segment["value"] for segment in verdict.weakest_first(segments)] == [
        "poor",
        "good",
        "tiny",
    ]


def test_a_degraded_champion_is_not_offered_for_predictions():
    summary = {
        "name": "m",
        "outcome": "unchanged",
        "champion": 1,
        "waiting": None,
        "degraded": True,
        "labels_arrive": False,
    }
    summary["rows"] = {"target": 100, "target_labelled": 20}
    commands = [command for command, _ in verdict.next_steps(summary, "new rows.csv")]
    assert commands[0].startswith("fewshift suggest m 'new rows.csv'")
    assert not any("predict" in command for command in commands)
    assert "suggest" not in str(verdict.next_steps(summary | {"labels_arrive": True}, "rows.csv"))


def test_a_decision_among_many_classes_says_what_it_costs():
    mistakes = [{"truth": "harmless", "answer": "incident", "share": 0.38, "rows": 0.3}]
    flagging = dict.fromkeys(GIVES) | {"mistakes": mistakes}
    figures = {"positive": None, "decision": None, "score": SCORE, "flagging": flagging}
    assert "It calls 38% of 'harmless' rows 'incident'." in verdict.decision_sentence(figures)


def test_a_missed_aim_is_a_caution_and_a_note_of_the_last_run_is_not_new():
    old, new, missed = (Finding(code, code) for code in ("old", "new", "decision_shortfall"))
    warning = Finding("gaps", "Gaps.", "warning")
    summary = as_json([old, missed, new, warning]) | {"repeated_notes": ["old"]}
    assert verdict.cautions(summary) == [warning, missed]
    assert verdict.new_and_repeated_notes(summary) == ([new], [old])


@pytest.mark.parametrize(
    ("rate", "precision", "decision", "warned"),
    [
        (0.97, 0.35, None, True),
        (0.6, 0.35, None, False),
        (0.97, 0.95, None, False),
        (0.97, 0.35, {"asked": {"recall": 0.99}}, False),
        (None, None, None, False),
    ],
)
def test_a_default_threshold_that_flags_nearly_all_is_warned_of(rate, precision, decision, warned):
    figures = {"flagging": {"flag_rate": rate, "precision": precision}, "decision": decision}
    assert flags_nearly_all(figures) == warned


def test_names_stay_text_in_markdown_and_ordinary_ones_stay_readable():
    rows = [["keep 0.5 + roc_auc"], ["a|b\n<i>_c_"], ["![x](http://y)"]]
    assert markdown(TextTable(["column"], rows)).splitlines()[2:] == [
        "| keep 0.5 + roc_auc |",
        r"| a\|b \<i\>\_c\_ |",
        r"| !\[x\](http\://y) |",
    ]
