"""What is wrong now, once: the alerts that a run, `status`, the pages and the webhook all tell.

Findings are made where they are noticed, so one fault is found several times: by the health check,
the gate, the contract and the scoring flow. `standing` makes one alert of them, by their fields.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from fewshift.drift.outages import Outage, weighed
from fewshift.findings import Finding, listed, quoted
from fewshift.gate.data import GateData
from fewshift.gate.health import Health, unexpected_answers
from fewshift.gate.policy import Verdict
from fewshift.gate.version import Version

# These say that the answers got worse, and not why. Beside a broken feed they are what it costs.
_SYMPTOMS = ("degraded", "miscalibrated")
# One feed that breaks takes many columns along. Beyond this many of a kind, they are only named.
_MOST_SENTENCES = 2
# A new champion has learned these changes. Values that are lost are lost to it too.
_LEARNED = ("units", "new_categories")
# Someone must mend the column, so the run alerts. No answer depends on it, so that does not stand.
_GIVEN_UP = "column_given_up"


def standing(
    findings: Iterable[Finding], versions: Collection[int | None] | None = None
) -> list[Finding]:
    """Return the findings that stand, with one alert for each cause, and the alerts first.

    An alert or warning that names a version stands only if that is one of ``versions``. Alerts that
    share a code or a column have one cause. A warning that an alert accounts for is left out.

    >>> empty = Finding("outage_gaps", "'age' is empty.", "alert", ("age",), advice="Fill it.")
    >>> worse = Finding("degraded", "The score fell.", "alert", ("age",), advice="Retrain.")
    >>> print(*standing([worse, empty, Finding("cost", "It is dear.", "alert", version=1)], [2]))
    'age' is empty. The score fell. Fill it.
    """
    kept = [
        found
        for found in dict.fromkeys(findings)
        if versions is None or found.severity == "note" or found.version in (None, *versions)
    ]
    causes: list[list[Finding]] = []
    # The first alert of a cause gives it its code.
    for alert in sorted(_alerts(kept), key=lambda f: (f.code in _SYMPTOMS, not f.is_outage)):
        cause = next((c for c in causes if any(_same_cause(alert, told) for told in c)), None)
        if cause is None:
            causes.append([alert])
        elif alert.subject not in {told.subject for told in cause}:
            cause.append(alert)
    alerts = list(map(_as_one, causes))
    warnings = [f for f in kept if f.severity == "warning" and not _accounted_for(f, alerts)]
    return [*alerts, *warnings, *(found for found in kept if found.severity == "note")]


def standing_alerts(
    runs: Iterable[Iterable[Finding]], versions: Collection[int | None]
) -> list[Finding]:
    """Return the alerts that stand of those that several runs told. The first to tell one is kept."""
    told: list[Finding] = []
    for findings in runs:
        lasting = (alert for alert in _alerts(findings) if alert.code != _GIVEN_UP)
        told += [a for a in standing(lasting, versions) if not _accounted_for(a, told)]
    return standing(told)


def champion_findings(
    data: GateData, health: Health, champion: Version, number: int, *, is_new: bool
) -> list[Finding]:
    """Return what a run's health check means for the version that is champion after the run.

    If that ``is_new``, the check was of its predecessor, and only the outages can still matter.
    """
    if is_new:
        found = list(_inherited(health.outages, champion, number))
    else:
        found = [*(outage.finding for outage in health.outages), *_summed_up(health, number)]
        if not any(finding.severity == "warning" for finding in health.findings):
            unusual = unexpected_answers(data, champion)
            found += (replace(each, text=f"Version {number}: {each.text}") for each in unusual)
    return [replace(finding, version=number) for finding in found]


def gate_findings(verdict: Verdict, challenger: int, champion: int | None) -> list[Finding]:
    """Return a verdict's alerts and warnings, each with its version. Its notes are in its reason."""
    # A check fails for a fault of the data, which no change of champion mends.
    versions = {verdict.evidence.get("failed_check"): None, "ignored_column": champion}
    return [
        replace(found, version=versions.get(found.code, challenger))
        for found in verdict.findings
        if found.severity != "note"
    ]


def _alerts(findings: Iterable[Finding]) -> list[Finding]:
    return [found for found in findings if found.severity == "alert"]


def _same_cause(alert: Finding, told: Finding) -> bool:
    return (
        alert.subject == told.subject
        or (alert.code == told.code != "stored" and alert.file == told.file)
        or not set(alert.columns).isdisjoint(told.columns)
        or (alert.code in _SYMPTOMS and _spoils_answers(told))
    )


def _spoils_answers(alert: Finding) -> bool:
    return alert.is_outage or alert.code in _SYMPTOMS


def _as_one(cause: Sequence[Finding]) -> Finding:
    """Join the alerts of one cause: what happened, then what it costs, then what to do."""
    faults = [found for found in cause if found.code not in _SYMPTOMS] or cause
    codes = [found.code for found in faults]
    told = [f for at, f in enumerate(faults) if codes[:at].count(f.code) < _MOST_SENTENCES]
    sentences = [found.text for found in told]
    if more := [name for name in _columns(faults) if name not in _columns(told)]:
        sentences.append(f"Likewise {listed(more)}.")
    sentences += [found.text for found in cause if found not in faults]
    advice = " ".join(dict.fromkeys(filter(None, (found.advice for found in told))))
    versions = {found.version for found in faults}
    return replace(
        cause[0],
        text=" ".join(sentences),
        columns=_columns(faults),
        version=versions.pop() if len(versions) == 1 else None,
        advice=advice or None,
    )


def _accounted_for(found: Finding, alerts: Sequence[Finding]) -> bool:
    if found.code in ("unexpected_answers", "miscalibrated"):
        return any(map(_spoils_answers, alerts))
    alike = (alert for alert in alerts if alert.code == found.code or _spoils_answers(alert))
    return bool(found.columns) and set(found.columns) <= set(_columns(alike))


def _columns(findings: Iterable[Finding]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for found in findings for name in found.columns))


def _summed_up(health: Health, number: int) -> Iterator[Finding]:
    """Tell a health check's problems as one, with its score, and without what its outages say."""
    failed = {outage.column for outage in health.outages if outage.matters}
    own = [
        found
        for found in health.findings
        if found.severity != "note" and not (found.columns and {*found.columns} <= failed)
    ]
    text = " ".join(
        found.text for found in health.findings if found in own or found.code == "score"
    )
    advice = next((found.advice for found in own if found.advice), None)
    if health.degraded:
        text = f"The champion, version {number}, is degraded. {text}".strip()
        yield Finding("degraded", text, "alert", _columns(health.problems), advice=advice)
    elif own:
        yield replace(own[0], text=f"Version {number}: {text}", columns=_columns(own))


def _inherited(outages: Sequence[Outage], champion: Version, number: int) -> Iterator[Finding]:
    """Yield what a predecessor's outages mean for a new champion."""
    lost = [outage for outage in outages if outage.kind not in _LEARNED]
    yield from (outage.finding for outage in weighed(lost, champion.model.monitor))
    for outage in lost:
        if outage.matters and outage.column not in champion.model.needed:
            yield Finding(
                _GIVEN_UP,
                f"Version {number} does without the column {quoted(outage.column)}, which "
                f"{outage.symptom}. It had {outage.reliance:.0%} of the last champion's importance.",
                "alert",
                (outage.column,),
                advice="Once it is mended, the next version uses it again.",
            )
