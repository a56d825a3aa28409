"""A shift diagnosis in words and plots, for a run's report and for `fewshift shift`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import NDArray

from fewshift.drift.diagnosis import ShiftDiagnosis, diagnose_shift
from fewshift.drift.features import FeatureShift
from fewshift.drift.monitor import cell_findings
from fewshift.errors import InputError
from fewshift.findings import Finding, counted, near, texts
from fewshift.jobs.job import Job
from fewshift.jobs.job_file import load_job
from fewshift.methods.matrices import sample_values
from fewshift.report.pages import page_location, write_page
from fewshift.report.plots import SOURCE, STATES, TARGET, address, new_axes
from fewshift.report.text import Block, Json, Line, Text, TextTable, joined
from fewshift.tables.dates import date_text, parse_times
from fewshift.tables.inference import for_target, infer_schema
from fewshift.tables.labels import encode_labels
from fewshift.tables.names import Roles, find_column, match_column
from fewshift.tables.options import ReadOptions
from fewshift.tables.read import Location, read_table
from fewshift.tables.table import Table

# With fewer rows on one side, the verdict says that only a large change can show.
_FEW_ROWS = 50
# Features named in a sentence, and listed in half a terminal. The page has more.
_MOST_NAMED, _MOST_IN_A_TERMINAL = 5, 15
# These keep the page of a wide or long table under a megabyte, and quick to draw.
_MOST_LISTED, _MOST_PLOTTED, _DRAWN_ROWS, _DRAWN_CELLS, _RANKED_ROWS = 300, 6, 3000, 2_000_000, 300
# What a small plot can show apart: features with stems, dots, values as bars, and bins.
_MOST_STEMS, _MOST_DOTS, _MOST_BARS, _BINS = 100, 400, 8, 30


class Panel(NamedTuple):
    """A feature's plot: its distributions, or its relation to the feature ``against``.

    A category has no ``image``: the page draws the shares of its levels beside their names.
    """

    feature: FeatureShift
    image: str | None = None
    against: str | None = None


@dataclass(frozen=True)
class Shift:
    """A diagnosis, the two encoded matrices that it compared, and the classes of their labels."""

    diagnosis: ShiftDiagnosis
    source: Any
    target: Any
    classes: Sequence[Any] = ()

    @property
    def verdict(self) -> tuple[str, tuple[str, ...]]:
        return shift_verdict(self.diagnosis, self.classes)

    @property
    def counts(self) -> dict[str, int]:
        """The number of features in each state."""
        return {state: int(np.sum(self._states == state)) for state in STATES}

    def listed(self) -> list[tuple[FeatureShift, float]]:
        """Return the worst features, each with its similarity."""
        pairs = list(zip(self.diagnosis.features, self._similarity, strict=True))
        return [pairs[at] for at in self.diagnosis.worst_first()[:_MOST_LISTED]]

    def ranking(self) -> str:
        """Plot similarity from the most alike feature to the least."""
        axes = new_axes(9.6, 2.0, "features, from the most alike to the least", "similarity")
        order = np.argsort(-self._similarity, kind="stable")
        heights, states = self._similarity[order], self._states[order]
        few = len(order) <= _MOST_STEMS
        for state, colour in reversed(STATES.items()):
            at = np.flatnonzero(states == state)
            at = at[:: len(at) // _MOST_DOTS + 1]
            if few:
                axes.vlines(at + 1, 0, heights[at], color=colour, linewidth=1.5)
            size = 5 if few else 3
            axes.plot(at + 1, heights[at], "o", color=colour, markersize=size, clip_on=False)
        axes.set_ylim(bottom=0)
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
        return address(axes)

    def panels(self) -> list[Panel]:
        """Plot the worst features: one line of three, or two if more than three have shifted."""
        features, line = self.diagnosis.features, _MOST_PLOTTED // 2
        count = _MOST_PLOTTED if np.sum(self._states != "stable") > line else line
        offsets = np.array([feature.offset for feature in features])
        source, target = (
            sample_values(table, _DRAWN_ROWS, _DRAWN_CELLS) + offsets
            for table in (self.source, self.target)
        )
        return [_panel(features, at, source, target) for at in self.diagnosis.worst_first()[:count]]

    @property
    def _states(self) -> NDArray:
        return np.array([feature.state for feature in self.diagnosis.features])

    @property
    def _similarity(self) -> NDArray:
        """The transport scores, in units of the median feature's."""
        scores = self.diagnosis.scores
        return scores / (np.median(scores[scores > 0]) if scores.any() else 1)


def report_shift(
    source: Location,
    target: Location,
    roles: Roles,
    options: ReadOptions,
    trust: Sequence[str],
    out: str,
    events: Mapping[str, Any] | None = None,
) -> tuple[Json, Text]:
    """Diagnose how two tables differ, write the page, and return the result and its text.

    With ``events``, the features include the history that a job of these flags would have.
    """
    page, job = page_location(out), None
    if events:
        flags = {key: getattr(roles, key) for key in ("id", "group", "time")}
        flags |= {"name": "shift", "label": roles.label or "label", "source": source}
        job = load_job(None, flags | {"read": vars(options), "events": events})
        roles = replace(roles, keys=job.roles.keys)
    old, new = (read_table(location, options, roles) for location in (source, target))
    shift, notes = _diagnose(old, new, roles, trust, job)
    write_shift_page(page, shift, notes, {"Source": old.origin, "Target": new.origin})
    told = {"notes": texts(notes), "findings": [note.to_dict() for note in notes]}
    result = {**shift.diagnosis.to_dict(), "classes": shift.classes, **told, "report": page}
    return result, [*notes, *_shift_text(shift), f"Report: {near(page)}"]


def write_shift_page(
    location: str, shift: Shift, notes: Sequence[Finding], facts: dict[str, str]
) -> str:
    """Write the page of a diagnosis by itself, and return it."""
    return write_page(location, "shift.html", shift=shift, notes=notes, facts=facts)


def shift_verdict(
    diagnosis: ShiftDiagnosis, classes: Sequence[Any] = ()
) -> tuple[str, tuple[str, ...]]:
    """Return a headline and the sentences behind it. ``classes`` names the class codes."""
    ordered = [diagnosis.features[at] for at in diagnosis.worst_first()]
    broken, moved = ([f.name for f in ordered if f.state == state] for state in ("broken", "moved"))
    total, sentences = counted(len(ordered), "feature"), []
    if broken:
        names = joined(broken, _MOST_NAMED)
        sentences.append(f"Broken, so worth dropping or repairing upstream: {names}.")
    if moved:
        sentences.append(f"Moved, but worth keeping: {joined(moved, _MOST_NAMED)}.")
    if broken:
        headline = f"{len(broken):,} of {total} {'is' if len(broken) == 1 else 'are'} broken"
        headline += f", and {len(moved):,} moved" if moved else ""
    elif moved:
        headline = f"{len(moved):,} of {total} moved, and none is broken"
    elif diagnosis.features_changed:
        headline = "The features have shifted a little each"
        sentences.append("No single feature stands out, but together they tell the tables apart.")
    elif diagnosis.class_mix_changed:
        headline = "The class mix changed, but the features did not"
    else:
        headline = "No shift was found"
        sentences.append("The target looks like the source.")
    if diagnosis.source_mix:
        sentences.append(_mix_sentence(diagnosis, classes))
    elif diagnosis.features_changed:
        sentences.append(
            "Without labels, a change in class mix cannot be told from one in the features."
        )
    if (rows := min(diagnosis.source_rows, diagnosis.target_rows)) < _FEW_ROWS:
        sentences.append(f"With {counted(rows, 'row')} on one side, only a large change can show.")
    return headline, tuple(sentences)


def _shift_text(shift: Shift) -> Iterator[Block]:
    headline, sentences = shift.verdict
    yield from (Line(headline), " ".join(sentences))
    worst = [shift.diagnosis.features[at] for at in shift.diagnosis.worst_first()]
    if rows := [(f.name, f.state, f.evidence) for f in worst if f.state != "stable"]:
        yield TextTable(["feature", "state", "evidence"], rows[:_MOST_IN_A_TERMINAL])
    if hidden := rows[_MOST_IN_A_TERMINAL:]:
        yield f"  and {len(hidden)} more"


def _diagnose(
    source: Table, target: Table, roles: Roles, trust: Sequence[str], job: Job | None = None
) -> tuple[Shift, list[Finding]]:
    """Encode and compare two tables. Unlike a job's, neither needs labels."""
    tables = source, target
    for table in tables:
        if not len(table.frame):
            raise InputError(f"{table.origin} has no rows.")
    roles = roles.resolve(source.frame, source.origin)
    trusted = [str(find_column(source.frame, name, source.origin)) for name in trust]
    labels = encode_labels(*(t.frame.get(match_column(t.frame, roles.label)) for t in tables))
    source_codes, target_codes = (codes if len(codes) else None for codes in labels.codes)
    schema = infer_schema(source.frame, roles, source_codes, source.locate)
    schema = for_target(schema, source.frame, target.frame, trust=trusted)
    if job is not None:
        from fewshift.jobs.history import feeds_of, with_job_history  # which loads all of training

        schema = with_job_history(job, schema, source, feeds_of(job))
    old, new = (schema.encode(table.frame, locate=table.locate) for table in tables)
    diagnosis = diagnose_shift(
        old.values,
        new.values,
        schema.feature_names,
        columns=schema.feature_columns,
        source_labels=source_codes,
        target_labels=target_codes,
        source_times=_times(source, roles),
        target_times=_times(target, roles),
        trusted=np.isin(schema.feature_names, [*trusted, *schema.derived]),
        new_levels=new.counts.examples,
    )
    notes = [*source.notes, *target.notes, *schema.notes, *labels.notes, *cell_findings(new.counts)]
    return Shift(diagnosis, old.values, new.values, labels.classes), list(dict.fromkeys(notes))


def _times(table: Table, roles: Roles) -> NDArray | None:
    name = match_column(table.frame, roles.time)
    return None if name is None else parse_times(table.frame[name], table.locate)


def _mix_sentence(diagnosis: ShiftDiagnosis, classes: Sequence[Any]) -> str:
    before, after = diagnosis.source_mix, diagnosis.target_mix
    # Two classes change alike, and the rarer is the one that people ask about.
    code = max(range(len(before)), key=lambda c: (round(abs(after[c] - before[c]), 6), -before[c]))
    name = classes[code] if code < len(classes) else code
    low, high = diagnosis.target_mix_low[code], diagnosis.target_mix_high[code]
    was, now, ends = _rough(before[code]), _rough(after[code]), f"{_rough(low)} to {_rough(high)}"
    if diagnosis.labelled_rows == diagnosis.target_rows:
        now = f"{now} of the rows, all of which are labelled"
    elif labels := diagnosis.labelled_rows:
        now = f"about {now} of the rows (90% interval {ends}, with {counted(labels, 'label')})"
    else:
        now = f"about {now} of the rows (90% interval {ends})"
    if diagnosis.class_mix_changed:
        verb = "changed" if diagnosis.mix_is_reliable else "may have changed"
        return f"The class mix {verb}: class {name} went from {was} to {now}."
    if diagnosis.mix_is_reliable:
        verdict = "shows no clear change" if low <= before[code] <= high else "differs a little"
        return f"The class mix {verdict}: class {name} was {was}, and is {now}."
    return (
        "The class mix cannot be estimated well enough to tell whether it changed: "
        f"class {name} was {was}, and its 90% interval now runs from {ends} of the rows."
    )


def _rough(share: float) -> str:
    """Spell an estimated share in whole percent, unless that would hide a rare class."""
    return f"{share:.0%}" if 0.03 <= share <= 0.97 else f"{share:.1%}"


def _panel(features: Sequence[FeatureShift], at: int, source: NDArray, target: NDArray) -> Panel:
    feature = features[at]
    if feature.levels:
        return Panel(feature)
    # A histogram cannot show that values were shuffled; a feature that it went with can.
    unlinked = feature.state == "broken" and feature.target.link < feature.source.link / 2
    other = _most_correlated(source, at, features) if unlinked and not feature.is_date else None
    if other is None:
        return Panel(feature, _histograms(source[:, at], target[:, at], dates=feature.is_date))
    image = _scatter(source[:, [other, at]], target[:, [other, at]])
    return Panel(feature, image, features[other].name)


def _most_correlated(values: NDArray, at: int, features: Sequence[FeatureShift]) -> int | None:
    """Find the numeric feature that goes most with one, by preference a stable one."""
    preference = {"stable": 1, "moved": 0.6, "broken": 0}
    ranked = pd.DataFrame(values[:: len(values) // _RANKED_ROWS + 1]).rank()
    ranks = (ranked - ranked.mean()).fillna(0).to_numpy()
    closeness = np.abs(ranks[:, at] @ ranks) / np.maximum(np.linalg.norm(ranks, axis=0), 1e-9)
    closeness *= [0 if f.is_date or f.levels else preference[f.state] for f in features]
    return int(closeness.argmax()) if closeness.max() > 0 else None


def _histograms(source: NDArray, target: NDArray, *, dates: bool) -> str:
    """Plot two histograms on one scale. The outermost bars take in the outliers."""
    axes = new_axes(3.3, 1.9)
    samples = [values[np.isfinite(values)] for values in (source, target)]
    ends = np.ravel([np.quantile(values, [0.005, 0.995]) for values in samples if len(values)])
    levels = np.unique(np.concatenate(samples))
    if 0 < len(levels) <= _MOST_BARS:
        places = np.arange(len(levels))
        for values, side, colour in zip(samples, (-0.2, 0.2), (SOURCE, TARGET), strict=True):
            shares = (values[:, None] == levels).sum(axis=0) / max(len(values), 1)
            axes.bar(places + side, shares, 0.38, color=colour)
        labels = [date_text(level) if dates else f"{level:.4g}" for level in levels]
        axes.set_xticks(places, labels, rotation=45 if dates and len(levels) > 3 else 0)
    elif len(levels):
        low, high = (ends.min(), ends.max()) if np.ptp(ends) > 0 else (levels[0], levels[-1])
        for values, colour in zip(samples, (SOURCE, TARGET), strict=True):
            scaled = (values.clip(low, high) - low) / (high - low)
            counts, edges = np.histogram(scaled, _BINS, (0, 1))
            shares, edges = counts / max(len(values), 1), low + edges * (high - low)
            axes.stairs(shares, edges, fill=True, color=colour, alpha=0.3)
            axes.stairs(shares, edges, color=colour, linewidth=1.2)
        if dates:
            ticks = low + np.array([0.1, 0.5, 0.9]) * (high - low)
            axes.set_xticks(ticks, [date_text(tick) for tick in ticks])
    axes.set_ylim(bottom=0)
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return address(axes)


def _scatter(source: NDArray, target: NDArray) -> str:
    """Plot two columns against each other, in both tables."""
    axes = new_axes(3.3, 1.9)
    for pairs, colour in ((source, SOURCE), (target, TARGET)):
        shown = pairs[:: len(pairs) // (_MOST_DOTS // 2) + 1]
        axes.plot(*shown.T, "o", color=colour, markersize=2.6, alpha=0.6, markeredgewidth=0)
    return address(axes)
