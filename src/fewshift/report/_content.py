"""What a report is made from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from fewshift.model import Model
    from fewshift.shift import ShiftDiagnosis
    from fewshift.training import Outcome


@dataclass(frozen=True)
class ReportContent:
    """A diagnosis, a training outcome, or both, under a verdict in plain words.

    Without a ``headline`` the diagnosis gives the verdict. ``findings`` are labelled sentences, and
    with them the sections fold away. ``steps`` are commands with their purposes, ``links`` texts
    with their addresses, and ``facts`` labelled values such as the run's id. ``segments`` are a
    summary's, scored by ``metric`` for the class ``positive``.

    ``source`` and ``target`` are the diagnosed matrices, for the plots of single features.
    ``classes`` names the class codes, and is the outcome's by default. Without an outcome, the page
    shows what the ``champion`` relies on. Notes that are among ``earlier_notes``, whatever their
    counts, are folded. All text is shown as it is, except that a `quoted` part is set as code.
    """

    title: str
    headline: str = ""
    tone: Literal["good", "neutral", "warning"] = "neutral"
    alerts: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    facts: tuple[tuple[str, str], ...] = ()
    diagnosis: "ShiftDiagnosis | None" = None
    source: Any = None
    target: Any = None
    classes: tuple[Any, ...] = ()
    outcome: "Outcome | None" = None
    champion: "Model | None" = None
    earlier_notes: tuple[str, ...] = ()
    cautions: Sequence[str] = ()
    findings: Sequence[tuple[str, str]] = ()
    steps: Sequence[tuple[str, str]] = ()
    links: Sequence[tuple[str, str]] = ()
    segments: Sequence[dict[str, Any]] = ()
    metric: str = "balanced_accuracy"
    positive: Any = None
