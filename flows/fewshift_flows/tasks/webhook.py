"""Telling a job's webhook about promotions, holds, rollbacks, failures and a degraded champion."""

import html
import json
import logging
import os
import time
from collections.abc import Mapping
from typing import Any

import httpx

from fewshift.findings import texts, without_nan
from fewshift.jobs.job import Job
from fewshift.redaction import without_secrets
from fewshift.registry.runs import Run
from fewshift.registry.state import Ruling, mark_announced, read_model_state
from fewshift.report.text import Json, findings_in
from fewshift.report.verdict import headline, reason

# Seconds before each try: enough for a restart or a rate limit, without holding the run up.
_DELAYS = (0, 1, 4)
_TIMEOUT_SECONDS = 10
# Even at four bytes each, this many characters are within Teams' 28 KB and Google Chat's 32 KB.
_LONGEST_MESSAGE = 4000
# Google Chat reads <...> as a link or a mention.
_HARMLESS_BRACKETS = str.maketrans("<>", "＜＞")
_RULING_KEYS = ("version", "champion", "previous", "by", "time", "reason", "evidence")

_log = logging.getLogger("fewshift")


def notify(job: Job, event: str, text: str, details: Json) -> bool:
    """Post one JSON object, and return False if it is worth posting again in a later run.

    A failure is a warning, without the address, which may be a secret.
    """
    if job.webhook is None:
        return True
    url = os.environ.get(job.webhook[1:]) if job.webhook.startswith("$") else job.webhook
    if not url:
        _log.warning("The webhook was not told of %r: %s is not set.", event, job.webhook)
        return False
    body = _body(job, event, without_secrets(text), _redacted(details))
    # A file name that is not valid Unicode must not cost the message.
    content = json.dumps(body, ensure_ascii=False, default=str).encode(errors="replace")
    headers = {"Content-Type": "application/json"}
    refused = False
    for delay in _DELAYS:
        time.sleep(delay)
        try:
            response = httpx.post(url, content=content, headers=headers, timeout=_TIMEOUT_SECONDS)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            problem = type(error).__name__
            continue
        if response.is_success:
            return True
        problem = f"HTTP status {response.status_code}"
        if response.status_code == 400 and job.webhook_format == "json":
            problem += ". For a chat service, set webhook_format to slack, teams or google-chat"
        if refused := response.status_code < 500 and response.status_code != 429:
            break
    _log.warning("The webhook was not told of %r: %s.", event, problem)
    return refused


def announce_run(job: Job, run: Run, summary: Json, *, repeated: bool) -> None:
    """Post a run's verdict with its alerts. A ``repeated`` run, on the same inputs, has no news."""
    # A rollback has had its own message.
    alerts = texts(alert for alert in findings_in(summary, "alert") if alert.code != "rolled_back")
    if summary["outcome"] != "unchanged":
        parts = [headline(summary)]
        if summary["awaiting_approval"]:
            parts.append(f"`fewshift promote {job.name} {summary['version']}` approves it.")
        parts += (
            [summary["reason"]] if summary["degraded"] else filter(None, [reason(summary), *alerts])
        )
        announce_rulings(job, run, (" ".join(parts), summary))
    elif alerts and not (repeated or summary["degraded"]):
        notify(job, "alert", " ".join(alerts), summary)
    if summary["degraded"] and not repeated:
        notify(job, "degraded", " ".join(alerts), summary)


def announce_rulings(job: Job, run: Run, own: tuple[str, Json] | None = None) -> None:
    """Post, in order, each change of champion and each wait for approval that no run has yet.

    That covers moves by hand, and runs that were cut off. ``own`` is the text and the summary to
    post for this run's version.
    """
    state = read_model_state(run.store, job.name)
    for ruling in state.unannounced:
        text, details = "", {"run_id": run.id} | {key: getattr(ruling, key) for key in _RULING_KEYS}
        if own and ruling.by == "gate" and ruling.version == own[1]["version"]:
            text, details = own[0], dict(own[1])
        elif ruling.changes_champion or (ruling.awaits and ruling.version == state.waiting):
            news = _news(job.name, ruling)
            text = f"{news} {ruling.reason}"
            _log.info("%s", news)
        event = "promoted" if ruling.action == "moved" else ruling.action
        details |= {"awaiting_approval": ruling.awaits, "ruling": ruling.number}
        if text and not notify(job, event, text, details):
            return
        mark_announced(run.store, job.name, ruling.number)


def _news(name: str, ruling: Ruling) -> str:
    if ruling.awaits:
        command = f"fewshift promote {name} {ruling.version}"
        return f"Version {ruling.version} waits for approval: `{command}`."
    if ruling.action == "rolled_back":
        return (
            f"Version {ruling.previous} was rolled back; version {ruling.champion} is the champion "
            "again."
        )
    how = "approved" if ruling.evidence.get("approved") else "promoted"
    return (
        f"Version {ruling.version} became the champion on {ruling.time[:10]}, {how} by {ruling.by}."
    )


def _redacted(content: Any) -> Any:
    """Return JSON's content without secrets, and without NaN."""
    if isinstance(content, Mapping):
        return {key: _redacted(value) for key, value in content.items()}
    if isinstance(content, list | tuple):
        return [_redacted(value) for value in content]
    return without_secrets(content) if isinstance(content, str) else without_nan(content)


def _body(job: Job, event: str, text: str, details: Json) -> dict[str, Any]:
    """Build the body in the job's format. A column's name never becomes a link or a mention."""
    text = f"fewshift {job.name}: {text}"
    if job.webhook_format == "json":
        return {**details, "name": job.name, "event": event, "text": html.escape(text, quote=False)}
    if len(text) > _LONGEST_MESSAGE:
        text = text[: _LONGEST_MESSAGE - 1] + "…"
    if job.webhook_format == "slack":
        return {"text": html.escape(text, quote=False), "mrkdwn": False}
    if job.webhook_format == "google-chat":
        return {"text": text.translate(_HARMLESS_BRACKETS)}
    card = {
        "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
        "type": "AdaptiveCard",
        "version": "1.2",
        # Unlike a TextBlock, a TextRun is not read as Markdown.
        "body": [{"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text}]}],
    }
    kind = "application/vnd.microsoft.card.adaptive"
    attachment = {"contentType": kind, "contentUrl": None, "content": card}
    return {"type": "message", "attachments": [attachment]}
