"""``backtest``: what a job would have delivered over its own history."""

from pathlib import Path
from typing import Any

import click

from fewshift.wording import counted, figure, near
from fewshift_flows.cli.options import common_options, current_workspace, wants_json
from fewshift_flows.cli.terminal import show, show_json, show_table

_HEADERS = {
    "gated": "gated",
    "never": "never",
    "always": "always",
    "lightgbm": "LightGBM",
    "logistic": "logistic",
}


@click.command()
@click.argument("job_file", type=click.Path(path_type=Path), metavar="JOB.yaml")
@click.option(
    "--periods",
    type=click.IntRange(3),
    metavar="N",
    help="Cut the history into N parts.  [default: 10, or one for each file]",
)
@click.option(
    "--by",
    type=click.Choice(["time", "file"]),
    help="What orders the rows.  [default: time if the job has one]",
)
@click.option(
    "--labels-per-period",
    type=click.IntRange(0),
    metavar="K",
    help="Labels that each period after the first brings.  [default: all]",
)
@click.option(
    "--rows-per-period",
    type=click.IntRange(1),
    metavar="M",
    help="Train on a sample of each period, to be quicker.  [default: all]",
)
@click.option(
    "--delay", type=click.IntRange(0), default=0, metavar="D", help="Labels come D periods late."
)
@common_options
def backtest(
    job_file: Path,
    periods: int | None,
    by: str | None,
    labels_per_period: int | None,
    rows_per_period: int | None,
    delay: int,
) -> None:
    """Replay a job over its own history; register nothing."""
    from fewshift.jobs.job_file import load_job
    from fewshift.retraining.backtest import LabelBudget, run_backtest

    budget = LabelBudget(labels_per_period, rows_per_period, delay)
    summary = run_backtest(load_job(job_file, {}), current_workspace(), periods, by, budget)
    (show_json if wants_json() else _show_backtest)(summary)


def _show_backtest(summary: dict[str, Any]) -> None:
    def figures(scores: dict[str, float] | None) -> list[str]:
        return [figure(scores[name] if scores else None) for name in _HEADERS]

    rows = [
        [
            period["period"],
            period["trained_on"],
            f"{period['labels']:,}",
            ("rolled back, " if period["rollback"] else "") + period["outcome"],
            *figures(period["scores"]),
            figure(period["chance"]),
        ]
        for period in summary["periods"]
    ]
    rows.append(["", "mean", "", "", *figures(summary["mean"]), ""])
    if summary["mean_cost"]:
        rows.append(["", "mean cost per row", "", "", *figures(summary["mean_cost"]), ""])
    show()
    show(f"{summary['metric']} on the next period, after retraining at the end of each:")
    show_table(["", "period", "labels", "gate", *_HEADERS.values(), "chance"], rows)
    show()
    for line in _conclusions(summary):
        show(line)
    for note in summary["notes"]:
        show(f"Note: {note}")
    show(f"Plot: {near(summary['plot'])}")
    show(f"The gate's reasons: {near(summary['file'])}")


def _conclusions(summary: dict[str, Any]) -> list[str]:
    from fewshift.retraining.backtest import CONTESTANTS

    by_cost = summary["mean_cost"] is not None
    key, overall, sign = ("costs", "mean_cost", -1) if by_cost else ("scores", "mean", 1)
    mean, other = summary[overall], summary["other_rule"]
    scores = [p[key] for p in summary["periods"] if p[key] and None not in p[key].values()]
    verb = "cost" if by_cost else "score"
    lines = [
        f"Under the rule {summary['rule']}: {counted(summary['promotions'], 'promotion')} and "
        f"{counted(summary['rollbacks'], 'rollback')}. The gated champion {verb}s"
    ]
    for name in list(CONTESTANTS)[1:]:
        leads = [sign * (period["gated"] - period[name]) for period in scores]
        gap = mean["gated"] - mean[name]
        distance = f"{100 * gap:+.1f} points against"
        if by_cost:
            distance = f"{abs(gap):,.3f} a row {'more' if gap > 0 else 'less'} than"
        lines.append(
            f"  {distance} {CONTESTANTS[name]}, ahead in {sum(lead > 0 for lead in leads)} and "
            f"behind in {sum(lead < 0 for lead in leads)} of {counted(len(scores), 'period')}"
        )
    lines.append(
        f"With `promotion.rule: {other['rule']}` it would {verb} {other[overall]:,.3f}, after "
        f"{counted(other['promotions'], 'promotion')}."
    )
    return lines
