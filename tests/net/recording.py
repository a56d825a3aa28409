"""What a golden keeps of an output, and how it is compared with a new one."""

import json
import math
import os
import re
from pathlib import Path

GOLDENS = Path(__file__).parent / "goldens"
STARTED_IN = Path.cwd()
PRESENT = "*"
WIDTH = 170

# Lists of sentences: a golden has, for each, the columns that it names.
MESSAGES = {"alerts", "warnings", "notes", "repeated_notes"}
# Wording, or different in every run: a golden has only whether there is a value.
UNPINNED = {
    *("reason", "error", "problem", "shortfall", "headline", "text", "message", "description"),
    *("run_id", "model_id", "report", "card", "compare", "plot", "out", "path", "uri"),
    *("seconds", "at", "scored_at", "bytes", "user", "fix"),
}
RUN_ID = re.compile(r"[0-9a-f]{32}(?![0-9a-f])|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# The tables' own dates all lie before 2025, so a later one is the clock's.
CLOCK = re.compile(r"\b20(2[5-9]|[3-9]\d)-(\d\d(-\d\d([T ][\d:.]+(Z|\+00:00| UTC)?)?)?|[WQ]\d+)")


class Exact(str):
    """Text that is pinned whatever it looks like."""


class Recording:
    def __init__(self, name, root):
        self.name, self.root = name, root
        self.path = GOLDENS / f"{name}.json"
        self.steps, self.transcript = {}, []
        self.columns = set()
        self.tolerance = 0.001
        # Keys that match this pattern are left out.
        self.skip_keys = None

    def add(self, step, value):
        assert step not in self.steps, f"two steps are called {step}"
        self.steps[step] = self.reduced(value)

    def reduced(self, value, key=None):
        if isinstance(value, Exact) or value is None or isinstance(value, bool):
            return value
        if key in MESSAGES and isinstance(value, list):
            return sorted(self.mentions(str(message)) for message in value)
        if key in UNPINNED and not isinstance(value, dict | list):
            return PRESENT if value != "" else ""
        if isinstance(value, dict):
            kept = {str(k): v for k, v in value.items() if not matches(self.skip_keys, str(k))}
            return {k: self.reduced(v, k) for k, v in kept.items()}
        if isinstance(value, list | tuple):
            return [self.reduced(item, key) for item in value]
        if isinstance(value, float):
            if not math.isfinite(value):
                return str(value)
            return round(value, 4) if abs(value) >= 0.01 else float(f"{value:.3g}")
        if isinstance(value, str):
            worded = len(value.split()) > 3 or (key == "evidence" and value)
            return PRESENT if worded or self.masked(value) != value else value
        return value

    def mentions(self, message):
        message = re.sub(r"<workspace>\S*", "", self.masked(message))
        named = [c for c in self.columns if re.search(rf"(?<!\w){re.escape(c)}(?!\w)", message)]
        return f"<{' '.join(sorted(named))}>"

    def masked(self, text):
        text = text.replace(str(self.root), "<workspace>")
        return CLOCK.sub("<now>", RUN_ID.sub("<id>", text))

    def transcribe(self, title, text):
        text = re.sub(r'("(?:seconds|bytes|at)": )[\d.e+-]+', r"\1<n>", self.masked(text))
        text = re.sub(r"\b\d+(\.\d+)? ?(s|seconds?|[kM]B)\b", r"<n> \2", text)
        text = re.sub(r"\d+\.\d{5,}", lambda found: f"{float(found[0]):.4f}", text)
        text = re.sub(r"127\.0\.0\.1:\d+", "127.0.0.1:<port>", text)
        self.transcript.append(f"===== {self.masked(title)}\n{text.rstrip()}\n")

    def write_transcript(self):
        if folder := os.environ.get("NET_TRANSCRIPT"):
            folder = STARTED_IN / folder
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{self.name}.txt").write_text("\n".join(self.transcript), encoding="utf-8")

    def golden(self):
        return json.loads(self.path.read_text(encoding="utf-8")) if self.path.exists() else {}

    def differences_so_far(self):
        reached = {step: value for step, value in self.golden().items() if step in self.steps}
        return list(differences(reached, self.steps, self.tolerance))

    def finish(self):
        """Record anew if asked to. Return the differences from the golden."""
        if os.environ.get("NET_RECORD") == "1":
            self.path.write_text(laid_out(self.steps) + "\n", encoding="utf-8")
        golden = self.golden()
        unknown = [f"{step}: not recorded" for step in self.steps if step not in golden]
        return [*differences(golden, self.steps, self.tolerance), *unknown]


def matches(pattern, text):
    return pattern is not None and re.search(pattern, text)


def differences(old, new, tolerance, path=""):
    """Yield a line for each place where ``new`` lacks what ``old`` has. New keys are allowed."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key, value in old.items():
            place = f"{path}.{key}" if path else f"[{key}]"
            if key in new:
                yield from differences(value, new[key], tolerance, place)
            else:
                yield f"{place}: was {brief(value)}, now missing"
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, tolerance, f"{path}[{index}]")
    elif not same(old, new, tolerance):
        yield f"{path}: was {brief(old)}, now {brief(new)}"


def same(old, new, tolerance):
    kinds = {type(old), type(new)}
    if old == PRESENT:
        return new not in (None, "", [], {})
    if float in kinds and kinds <= {int, float}:
        return abs(old - new) <= tolerance * max(1, min(abs(old), 100))
    return old == new and (bool not in kinds or len(kinds) == 1)


def inline(value):
    return json.dumps(value, ensure_ascii=False)


def brief(value):
    text = inline(value)
    return text if len(text) <= 200 else f"{text[:200]}... ({len(value)} long)"


def laid_out(value, depth=0):
    """JSON in which whatever fits on a line has one, and short neighbours share it."""
    if not isinstance(value, dict | list) or (depth and len(inline(value)) <= WIDTH):
        return inline(value)
    if isinstance(value, dict):
        marks, items = "{}", [f"{inline(k)}: {laid_out(v, depth + 1)}" for k, v in value.items()]
    else:
        marks, items = "[]", [laid_out(item, depth + 1) for item in value]
    lines = []
    for item in items:
        if depth and lines and "\n" not in lines[-1] + item and len(lines[-1] + item) <= WIDTH:
            lines[-1] += f", {item}"
        else:
            lines.append(item)
    body = ",\n".join(" " * (depth + 1) + line for line in lines)
    return f"{marks[0]}\n{body}{marks[1] if depth else chr(10) + marks[1]}"
