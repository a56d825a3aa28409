"""What `init`, `backtest`, `decide` and `prune` say of their results."""

import json
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING

from fewshift.findings import Finding, counted, figure, listed, near
from fewshift.report.text import Block, Json, Line, TextTable, amount, percent
from fewshift.report.verdict import decision_sentence, evidence_sentence

if TYPE_CHECKING:
    from fewshift.jobs.job import Job
    from fewshift.jobs.new_job import NewJob
    from fewshift.tables.schema import Schema

_MOST_COLUMNS = 100  # of each kind; the contract lists them all


def init_text(job: "Job", made: "NewJob") -> Iterator[Block]:
    """Yield how the columns were read, the keys that the job seems to need, and what was written."""
    yield from made.notes
    yield _columns_table(job, made.schema)
    yield "To change a kind, or to use a column that was set aside, give it a kind under `types`."
    for key, (value, reason) in made.advice.items():
        yield replace(reason, advice=f"Add `{key}: {value}` to the job file.")
    kept = "" if made.drafted else f" The contract {made.contract} was kept."
    yield f"Wrote {near(made.path)}.{kept}"
    yield f"Next: fewshift train {shlex.quote(near(made.path))}"


def backtest_text(result: Json) -> Iterator[Block]:
    """Yield each period's scores, and how the gated champion did against each other model."""
    from fewshift.jobs.backtest import MODELS  # which loads all of training

    def cells(scores: Json | None) -> list[str]:
        return [figure(scores.get(name) if scores else None) for name in MODELS]

    rows = []
    for period in result["periods"]:
        outcome = ("rolled back, " if period["rollback"] else "") + period["outcome"]
        start = [period["period"], period["trained_on"], f"{period['labels']:,}", outcome]
        rows.append([*start, *cells(period["scores"]), figure(period["chance"])])
    rows.append(["", "mean", "", "", *cells(result["mean"]), ""])
    if result["mean_cost"]:
        rows.append(["", "mean cost per row", "", "", *cells(result["mean_cost"]), ""])
    yield from ("", f"{result['metric']} on the next period, after retraining at the end of each:")
    names = [MODELS[name] if name == "lightgbm" else name for name in MODELS]
    yield from (TextTable(["", "period", "labels", "gate", *names, "chance"], rows), "")
    yield from _backtest_conclusions(result, MODELS)
    yield from (f"Note: {note}" for note in result["notes"])
    yield f"Plot: {near(result['plot'])}"
    yield f"The gate's reasons: {near(result['file'])}"


def decide_text(result: Json, asked: Json | None, *, dry_run: bool) -> Iterator[Block]:
    """Yield what each threshold gives, and what became of the decision that was ``asked`` for."""
    name, version = result["name"], result["version"]
    yield Line(f"{name}/{version}. {evidence_sentence(result)}")
    if result["thresholds"]:
        yield _thresholds_table(result["thresholds"])
    yield decision_sentence(result)
    if asked and asked.keys() & {"recall", "precision", "flag_rate"}:
        yield (
            "That threshold is fitted as in training, for the next rows and with more evidence "
            "than these, so they need not show the aim exactly. threshold=VALUE picks a line above."
        )
    if result["derived_from"] is not None:
        card, kept = near(result["card"]), json.dumps(result["decision"]["asked"])
        yield Line(f"\nRegistered version {version} as the challenger. {result['reason']}")
        yield f"`fewshift promote {name} {version}` makes it the champion. Card: {card}"
        yield (
            "Retraining follows the job's decision, and the next champion will too. To keep this "
            f"one, put it in the job file:\n  decision: {kept}"
        )
    elif asked is None:
        yield f"To change it: fewshift decide {name}/{version} --decision threshold=VALUE"
    else:
        yield "Nothing was registered" + ("." if dry_run else ": the version has that decision.")


def prune_text(plan: Json) -> Iterator[Block]:
    """Yield which versions stay and why, and what goes."""
    by_reason = defaultdict(list)
    for kept in plan["kept"]:
        by_reason[kept["reason"]].append(kept["version"])
    yield TextTable(["kept", "because"], [[_ranges(kept), why] for why, kept in by_reason.items()])
    removed = plan["removed"]
    if not (removed or plan["runs"] or plan["reports"]):
        yield "There is nothing to remove."
        return
    versions = counted(len(removed), "version") + (f" ({_ranges(removed)})" if removed else "")
    size = "" if plan["bytes"] is None else f", {plan['bytes'] / 1e6:,.1f} MB in all"
    what = f"{versions}, {counted(plan['runs'], 'run')} and {counted(plan['reports'], 'report')}"
    if plan["dry_run"]:
        yield f"Without --dry-run, this removes {what}{size}."
    else:
        yield f"Removed {what}{size}. The history of decisions is kept."
    if left := plan["files_left"]:
        yield Finding(
            "files_left",
            f"MLflow could not delete the files in {counted(len(left), 'folder')}, such as "
            f"{left[0]}, so their runs were kept.",
            "warning",
            advice="Delete them with the storage's own tools (--json lists them all), and prune "
            "again.",
        )


def _columns_table(job: "Job", schema: "Schema") -> TextTable:
    """Show how each column of a job's table was understood."""
    roles = ("label", "id", "group", "time", "weight")
    rows = [[name, role, ""] for role in roles if (name := getattr(job, role))]
    kinds = Counter[str]()
    for column in schema.columns:
        kinds[column.kind] += 1
        if kinds[column.kind] <= _MOST_COLUMNS:
            rows.append([column.name, column.description, listed(column.categories, 3)])
    for kind, count in kinds.items():
        if count > _MOST_COLUMNS:
            rows.append([f"and {count - _MOST_COLUMNS:,} more", kind, ""])
    rows += [[name, "ignored", ""] for name in job.ignore]
    rows += [[name, "set aside", reason] for name, reason in dict(schema.set_aside).items()]
    return TextTable(["column", "read as", ""], rows)


def _backtest_conclusions(result: Json, titles: Mapping[str, str]) -> Iterator[str]:
    by_cost = result["mean_cost"] is not None
    key, overall, verb = ("costs", "mean_cost", "cost") if by_cost else ("scores", "mean", "score")
    mean, other = result[overall], result["other_rule"]
    periods = [p[key] for p in result["periods"] if p[key] and None not in p[key].values()]
    yield (
        f"Under the rule {result['rule']}: {counted(result['promotions'], 'promotion')} and "
        f"{counted(result['rollbacks'], 'rollback')}. The gated champion {verb}s"
    )
    for name in filter(mean.__contains__, list(titles)[1:]):  # a peer's fit may have failed
        both, title = [period for period in periods if name in period], titles[name]
        higher = sum(period["gated"] > period[name] for period in both)
        lower = sum(period["gated"] < period[name] for period in both)
        gap = mean["gated"] - mean[name]
        if by_cost:
            distance = f"{abs(gap):,.3f} a row {'more' if gap > 0 else 'less'} than"
            ahead, behind = lower, higher
        else:
            distance, ahead, behind = f"{100 * gap:+.1f} points against", higher, lower
        of_all = f"of {counted(len(both), 'period')}"
        yield f"  {distance} {title}, ahead in {ahead} and behind in {behind} {of_all}"
    yield (
        f"With `promotion.rule: {other['rule']}` it would {verb} {other[overall]:,.3f}, after "
        f"{counted(other['promotions'], 'promotion')}."
    )


def _thresholds_table(lines: Sequence[Json]) -> TextTable:
    costs = lines[0]["cost"] is not None
    header = ["threshold", "rows flagged", "share", "precision", "recall"]
    rows = []
    for line in lines:
        shares = (percent(line[key]) for key in ("flag_rate", "precision", "recall"))
        cost = [amount(line["cost"])] if costs else []
        rows.append([f"{line['threshold']:g}", f"{line['flagged']:,}", *shares, *cost])
    return TextTable([*header, "cost per row"] if costs else header, rows)


def _ranges(numbers: Sequence[int]) -> str:
    """Spell rising numbers briefly.

    >>> _ranges([1, 2, 3, 5, 8, 9])
    '1-3, 5, 8-9'
    """
    spans = []
    for _, span in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in span)
        spans.append(f"{first}-{rest[-1]}" if rest else str(first))
    return ", ".join(spans)
