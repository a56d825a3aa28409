"""The sentences of a run's verdict."""

import pytest

from fewshift.report import brief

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
    assert expected in brief.decision_sentence(figures | {"decision": asked and {"asked": asked}})


def test_a_score_on_a_handful_says_so():
    score = SCORE | {"rarest_rows": 1, "rarest_class": "fraud", "too_few": True}
    assert brief.evidence_sentence({"score": score}).endswith(
        "with 1 of the rarest class, 'fraud'. That is too few to tell how good it is."
    )


def test_a_tiny_segment_is_not_called_the_weakest():
    sizes = {"tiny": (0.0, 2), "good": (0.9, 50), "poor": (0.4, 50)}
    segments = [
        {"value": name, "score": {"value": score}, "rows": 100}
        | dict.fromkeys(("rarest_rows", "positive_rows"), rarest)
        for name, (score, rarest) in sizes.items()
    ]
    assert [segment["value"] for segment in brief.weakest(segments)] == ["poor", "good", "tiny"]


def test_a_degraded_champion_is_not_offered_for_predictions():
    summary = {
        "name": "m",
        "outcome": "unchanged",
        "champion": 1,
        "waiting": None,
        "degraded": True,
    }
    summary["rows"] = {"target": 100, "target_labelled": 20}
    commands = [command for command, _ in brief.next_steps(summary, "new rows.csv")]
    assert commands[0].startswith("fewshift suggest m 'new rows.csv'")
    assert not any("predict" in command for command in commands)
