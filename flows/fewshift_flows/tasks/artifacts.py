"""What the stages leave with a run for people to look at, in MLflow and in Prefect."""

import base64
import re
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from prefect.artifacts import create_image_artifact, create_markdown_artifact

from fewshift.report import brief, representation_pictures
from fewshift.shift import ShiftDiagnosis
from fewshift.training import KeptColumns, Outcome
from fewshift.wording import figure
from fewshift_flows.tasks.tracking import Context, artifact_key

# Prefect keeps artifacts in its database. MLflow's feature_ranking.json has every column.
_MOST_COLUMNS = 100
# Signs of emphasis, links, tables and HTML, and those that make an address a link.
_MARKUP = re.compile(r"[\\`*\[\]<>|~#&@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def leave_selection(
    context: Context, diagnosis: ShiftDiagnosis, selections: Sequence[KeptColumns]
) -> None:
    """Leave the transport ranking, steadiest column first, with the columns that are kept."""
    context.run.log_json("selected_features.json", [asdict(choice) for choice in selections])
    ranked = sorted(diagnosis.features, key=lambda feature: -feature.score)
    kept = [set(choice.kept) for choice in selections]
    rows = [
        [f.name, figure(f.score), f.state, *("kept" if f.name in names else "" for names in kept)]
        for f in ranked[:_MOST_COLUMNS]
    ]
    header = ["column", "transport score", "state", *(choice.name for choice in selections)]
    more = f"\n\nand {len(ranked) - len(rows):,} more" if len(ranked) > len(rows) else ""
    create_markdown_artifact(_table(header, rows) + more, artifact_key(context.job, "ranking"))


def leave_pictures(context: Context, outcome: Outcome) -> None:
    """Leave a picture of each learned representation."""
    run = context.run
    with tempfile.TemporaryDirectory() as folder:
        for name, picture in representation_pictures(outcome).items():
            file = Path(folder, re.sub(r"[^\w.]+", "-", name) + ".png")
            file.write_bytes(picture)
            run.store.client.log_artifact(run.id, str(file), "representations")
            address = "data:image/png;base64," + base64.b64encode(picture).decode()
            create_image_artifact(address, artifact_key(context.job, name), _escaped(name))


def leave_summary(context: Context, summary: dict[str, Any]) -> None:
    blocks = [f"## {_escaped(brief.headline(summary))}"]
    blocks += [f"**{_escaped(alert)}**" for alert in summary["alerts"] + summary["warnings"]]
    blocks += [f"**{label}:** {_escaped(text)}" for label, text in brief.findings(summary)]
    if recipes := summary["recipes"]:
        rows = [[r["name"], figure(r["score"]), f"{r['weight']:.2f}"] for r in recipes]
        blocks.append(_table(["recipe", "score", "weight"], rows))
    blocks.append("\n".join(f"- {_escaped(note)}" for note in summary["notes"]))
    text = "\n\n".join([*blocks, f"MLflow run {summary['run_id']}"])
    create_markdown_artifact(text, artifact_key(context.job, "summary"))


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(map(_escaped, cells))} |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]])


def _escaped(text: str) -> str:
    """Keep users' names text in Markdown. Prefect would show an entity as it is written."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
