"""The section "As served" of the page of a model's life."""

from typing import Any

import numpy as np
from matplotlib.ticker import PercentFormatter

from fewshift.report._plots import SOURCE, STATES, TARGET, address, new_axes
from fewshift.report._wording import METRIC_NAMES
from fewshift.report.served import Served, served_sentences, served_tables

_MOST_ROWS = 30  # every period, and a month of nightly versions
_MOST_TICKS = 4  # as many names of periods as fit under a third of the page


def served_section(served: Served) -> dict[str, Any]:
    """Return the section's sentences, tables and titled plots."""
    periods = [entry for entry in served["periods"] if entry["period"] != "(empty)"]
    scores = [entry["score"] and entry["score"]["value"] for entry in periods]
    series = {
        METRIC_NAMES[served["metric"]]: (scores, "chance", SOURCE),
        "cost a row": ([entry["cost"] for entry in periods], "constant_cost", SOURCE),
        "flagged": ([entry["flag_rate"] for entry in periods], None, TARGET),
    }
    return {
        "time": served["measured_at"],
        "sentences": served_sentences(served),
        "tables": served_tables(served, _MOST_ROWS),
        "plots": [
            (title, _plot(periods, *drawn))
            for title, drawn in series.items()
            if sum(value is not None for value in drawn[0]) > 1
        ],
    }


def _plot(periods: list[dict[str, Any]], figures: list, baseline: str | None, colour: str) -> str:
    """Plot one figure by period. A dot is hollow while it may still change with late labels."""
    axes, places, values = new_axes(3.4, 2.2), np.arange(len(periods)), np.array(figures, float)
    if baseline is None:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    else:
        usual = np.array([entry[baseline] for entry in periods], float)
        axes.plot(places, usual, "--", color=STATES["stable"])
    axes.plot(places, values, "-o", color=colour, markersize=4)
    hollow = [baseline is not None and not entry["complete"] for entry in periods]
    axes.plot(places[hollow], values[hollow], "o", color=colour, markersize=5, mfc="white")
    ticks = places[:: -(-len(places) // _MOST_TICKS)]
    axes.set_xticks(ticks, [periods[at]["period"] for at in ticks])
    axes.set(xlim=(-0.5, len(places) - 0.5), ylim=(0, 1.15 * axes.get_ylim()[1]))
    return address(axes)
