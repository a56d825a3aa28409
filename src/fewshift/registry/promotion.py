"""Moving the champion, by the gate or by hand: one process at a time, and always on record."""

import getpass
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from fewshift.errors import FewshiftError, InputError
from fewshift.gate.policy import Verdict
from fewshift.registry.locks import hold_lock
from fewshift.registry.state import (
    CHALLENGER,
    CHAMPION,
    LOOKS,
    Action,
    ModelState,
    Ruling,
    mark_announced,
    read_champion,
    read_model_state,
    record_tag,
)
from fewshift.registry.store import RefusedError, Store, needing
from fewshift.registry.versions import OUTCOME, load_version

_OUTCOMES = {"promoted": "promoted", "held": "held", "rolled_back": "restored", "moved": "promoted"}

_log = logging.getLogger(__name__)


class Session:
    """The right to decide about one model, held until the block that opened it ends.

    ``state`` is read under the lock, and again after each decision.
    """

    def __init__(self, store: Store, name: str, confirm_lock: Callable[[], None]) -> None:
        self._store, self._name, self._confirm_lock = store, name, confirm_lock
        self.state: ModelState = read_model_state(store, name)
        self._settle_pending()
        if self.state.moved_outside:
            reason = "The champion alias was moved outside fewshift."
            self.record("moved", self.state.aliases[CHAMPION], "mlflow", reason)

    def apply(self, version: int, verdict: Verdict, *, approval: str = "automatic") -> Ruling:
        """Carry out the gate's verdict. With ``manual`` approval, a version that passes waits."""
        champion = self.state.champion
        if verdict.promote and approval == "manual":
            verdict = verdict.awaiting()
        self._confirm()
        if verdict.look is not None and champion is not None:
            # Kept on the champion, so that deleting held versions gives no error rate back.
            tags = self.state.versions[champion].tags | {LOOKS: str(verdict.look)}
            self._tag(champion, *record_tag(tags))
        self._store.client.update_model_version(self._name, str(version), verdict.reason)
        if verdict.promote:
            return self.record("promoted", version, "gate", verdict.reason, evidence=verdict.record)
        return self.hold(version, "gate", verdict)

    def hold(self, version: int, by: str, verdict: Verdict) -> Ruling:
        """Make a version the challenger, in the place of any that waits for approval."""
        self._confirm()
        if (superseded := self.state.waiting) not in (None, version):
            sentence = f"It supersedes version {superseded}, which waited for approval."
            verdict = verdict.adding(sentence, supersedes=superseded)
            self._tag(superseded, OUTCOME, f"superseded by {version}")
        if version != self.state.champion:
            self._store.client.set_registered_model_alias(self._name, CHALLENGER, str(version))
        pinned = self.state.pinned
        return self.record(
            "held", version, by, verdict.reason, pinned=pinned, evidence=verdict.record
        )

    def send_back(self, predecessor: int, verdict: Verdict) -> Ruling:
        """Restore the version before a champion that has failed its probation. Nothing is pinned."""
        reason = f"Version {self.state.champion} failed its probation. {verdict.reason}"
        return self.record("rolled_back", predecessor, "gate", reason, evidence=verdict.record)

    def record(
        self,
        action: Action,
        version: int,
        by: str,
        reason: str,
        *,
        pinned: bool = False,
        evidence: dict[str, Any] | None = None,
    ) -> Ruling:
        """Write a decision down, and move the aliases if it names a new champion."""
        history, aliases = self.state.history, self.state.aliases
        previous = history[-1].champion if action == "moved" and history else aliases.get(CHAMPION)
        ruling = Ruling(
            number=history[-1].number + 1 if history else 1,
            time=datetime.now(UTC).isoformat(timespec="seconds"),
            action=action,
            version=version,
            by=by,
            reason=reason,
            previous=previous,
            champion=previous if action == "held" else version,
            pinned=pinned,
            evidence=evidence or {},
        )
        self._confirm()
        if self.state.announced is None:
            mark_announced(self._store, self._name, ruling.number - 1)
        moves = ruling.champion != aliases.get(CHAMPION)
        if moves:
            self._write(replace(ruling, pending=True))
            self._store.client.set_registered_model_alias(self._name, CHAMPION, str(version))
        self._write(ruling)
        if moves and aliases.get(CHALLENGER, version + 1) <= version:
            self._remove_challenger()
        self._show(ruling)
        self.state = read_model_state(self._store, self._name)
        return ruling

    def _confirm(self) -> None:
        """Raise unless the lock is still held, and the champion is still the one that was read."""
        self._confirm_lock()
        # MLflow's UI takes no lock.
        if read_champion(self._store, self._name) != self.state.aliases.get(CHAMPION):
            raise FewshiftError(
                f"The champion of {self._name} was moved in MLflow while this decision was being "
                "made. That move stands; run the command again."
            )

    def _tag(self, version: int, key: str, text: str) -> None:
        self._store.client.set_model_version_tag(self._name, str(version), key, text)

    def _write(self, ruling: Ruling) -> None:
        self._tag(ruling.version, ruling.tag, ruling.to_json())

    def _show(self, ruling: Ruling) -> None:
        """Show a decision on its version, and a rollback also on the version that it removed."""
        outcomes = {ruling.version: _OUTCOMES.get(ruling.action)}
        if ruling.awaits:
            outcomes[ruling.version] = "awaiting approval"
        if ruling.evidence.get("approved"):
            outcomes[ruling.version] = f"approved by {ruling.by} on {ruling.time[:10]}"
        if ruling.action == "rolled_back" and ruling.previous is not None:
            outcomes[ruling.previous] = "rolled back"
        for version, outcome in outcomes.items():
            if outcome is not None:
                self._tag(version, OUTCOME, outcome)

    def _remove_challenger(self) -> None:
        """Remove the alias. A user who may only edit the model is told, and goes on."""
        try:
            with needing("MANAGE", "registered model", self._name):
                self._store.client.delete_registered_model_alias(self._name, CHALLENGER)
        except RefusedError as refusal:
            _log.warning("The alias %s was left where it is. %s", CHALLENGER, refusal)

    def _settle_pending(self) -> None:
        """Confirm or delete each decision that a kill cut short, by where the alias is."""
        for record in self.state.records:
            if not record.pending:
                continue
            self._confirm_lock()
            if record.champion == self.state.aliases.get(CHAMPION):
                self._write(replace(record, pending=False))
            else:
                client = self._store.client
                client.delete_model_version_tag(self._name, str(record.version), record.tag)
            self.state = read_model_state(self._store, self._name)


@contextmanager
def deciding(store: Store, name: str) -> Iterator[Session]:
    """Take a model's promotion lock, and settle what an earlier holder left half done."""
    with hold_lock(store, name, "promotion") as confirm, needing("EDIT", "registered model", name):
        yield Session(store, name, confirm)


def promote(store: Store, name: str, version: int | None, reason: str | None = None) -> Ruling:
    """Make a version the champion, once it has been seen to load; with None, the one that waits.

    A version that passed the gate is approved, and starts the probation that the gate gave it.
    """
    state = read_model_state(store, name)
    state.require(version)
    version = _only_waiting(state) if version is None else version
    load_version(store, name, version)
    with deciding(store, name) as session:
        last = session.state.last_ruling(version)
        evidence, default = {}, "Promoted by hand."
        if last is not None and last.awaits:
            evidence, default = {"approved": True}, "Approved, with no reason given."
            if last.evidence.get("probation") and CHAMPION in session.state.aliases:
                evidence["probation"] = True
        reason = reason or default
        return session.record("promoted", version, current_user(), reason, evidence=evidence)


def rollback(store: Store, name: str, reason: str | None = None) -> Ruling:
    """Go back to the champion before this one, and pin it."""
    read_model_state(store, name).require()
    with deciding(store, name) as session:
        if not (earlier := session.state.earlier_champions):
            raise InputError(f"{name} has no earlier champion to go back to.")
        load_version(store, name, earlier[-1])
        reason = reason or "Rolled back by hand."
        return session.record("rolled_back", earlier[-1], current_user(), reason, pinned=True)


def unpin(store: Store, name: str, reason: str | None = None) -> Ruling:
    """Let the gate promote again. If nothing is pinned, the last decision stands."""
    read_model_state(store, name).require()
    with deciding(store, name) as session:
        champion = session.state.champion
        if champion is None:
            raise InputError(f"{name} has no champion, so nothing is pinned.")
        if not session.state.pinned:
            return session.state.history[-1]
        return session.record("unpinned", champion, current_user(), reason or "Unpinned by hand.")


def _only_waiting(state: ModelState) -> int:
    """Return the version that waits, unless the person may have reviewed an earlier one."""
    command = f"`fewshift promote {state.name} VERSION`"
    if state.waiting is None:
        raise InputError(
            f"No version of {state.name} waits for approval. To promote one anyway, name it: "
            f"{command}."
        )
    if state.superseded:
        raise InputError(
            f"Version {state.waiting} of {state.name} waits for approval, and has superseded version "
            f"{state.superseded[-1]}. Name the one that you reviewed: {command}."
        )
    return state.waiting


def current_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "user"
