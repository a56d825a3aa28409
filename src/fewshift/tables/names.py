"""Column names: matching them as people would, and the roles that keep some from being features."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from fewshift.errors import InputError
from fewshift.findings import listed
from fewshift.tables.kinds import KINDS

# The columns in which `fewshift suggest` and a sample say how many rows each of theirs stands for.
SUGGESTED, STANDS_FOR = "selection_weight", "fewshift_weight"
# The inverse of each label's chance of being at hand, which a job adds to its rows.
AT_HAND = "fewshift_label_weight"
# Marks a row that `fewshift serve --log` wrote, and holds the format of the log.
MARK = "fewshift_log"
# Whether a row is drawn for review, and the share of the unflagged rows that were.
AUDIT = "audit"
_ANSWER = re.compile(
    rf"{MARK}|prediction|probability_.*|reason_\d+(_value|_effect)?|model_version|scored_at"
    f"|{AUDIT}",
    re.S,
)


@dataclass(frozen=True)
class Roles:
    """The columns that are not features, and the kinds that the job forces on features.

    ``keys`` join the rows to tables of events, and may also be features.

    >>> Roles(label="churned", ignore=("name",), types={"postcode": "category"}).reserved
    ('churned', 'name', 'selection_weight', 'fewshift_weight', 'fewshift_label_weight')
    """

    label: str | None = None
    id: str | None = None
    group: str | None = None
    time: str | None = None
    ignore: tuple[str, ...] = ()
    types: Mapping[str, str] = field(default_factory=dict, hash=False)
    weight: str | None = None
    keys: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        ignore = (self.ignore,) if isinstance(self.ignore, str) else tuple(self.ignore or ())
        object.__setattr__(self, "ignore", ignore)
        object.__setattr__(self, "keys", tuple(self.keys))
        object.__setattr__(self, "types", dict(self.types or {}))
        for name, kind in self.types.items():
            if kind not in KINDS:
                raise InputError(
                    f"`types` makes column {name!r} a {kind!r}. Use one of {', '.join(KINDS)}."
                )

    @property
    def reserved(self) -> tuple[str, ...]:
        """Every name that is not a feature."""
        named = (self.label, self.id, self.group, self.time, self.weight, *self.ignore, SUGGESTED)
        return (*(name for name in named if name is not None), STANDS_FOR, AT_HAND)

    def resolve(self, frame: pd.DataFrame, origin: str = "the table") -> "Roles":
        """These roles as the frame spells them. A name that the frame lacks is an error."""
        single = {key: getattr(self, key) for key in ("label", "id", "group", "time", "weight")}
        names = [*filter(None, single.values()), *self.ignore, *self.types]
        present = frame.columns.tolist()
        own = {
            name: find_column(frame, name, origin) if position is None else present[position]
            for name, position in zip(names, match_names(names, present), strict=True)
        }
        return replace(
            self,
            **{key: own[name] for key, name in single.items() if name},
            ignore=tuple(own[name] for name in self.ignore),
            types={own[name]: kind for name, kind in self.types.items()},
        )


def name_key(name: object) -> str:
    """A name without what people do not see as a difference: case, spaces, composed accents."""
    text = str(name)
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).replace("\ufeff", "").replace("\u200b", "")
    return " ".join(text.split()).casefold()


def match_names(wanted: Sequence[object], present: Iterable[object]) -> list[int | None]:
    """The position of each wanted name, or None. A loose match must be the only one."""
    names = [str(name) for name in present]
    exact = {name: position for position, name in enumerate(names)}
    found = [exact.get(str(name)) for name in wanted]
    if len(exact) < len(names):
        repeated = {name for position, name in enumerate(names) if exact[name] != position}
        if twice := [name for name in wanted if str(name) in repeated]:
            raise InputError(f"More than one column is named {listed(twice)}. Rename one of them.")
    if None in found:
        taken = set(found)
        loose = defaultdict(list)
        for position, name in enumerate(names):
            if position not in taken:
                loose[name_key(name)].append(position)
        askers = defaultdict(list)
        for index, place in enumerate(found):
            if place is None:
                askers[name_key(wanted[index])].append(index)
        for key, indices in askers.items():
            if len(loose[key]) == 1 and len({str(wanted[index]) for index in indices}) == 1:
                for index in indices:
                    found[index] = loose[key][0]
    return found


def match_column(frame: pd.DataFrame, name: str | None) -> Any:
    """The frame's own spelling of a name, or None."""
    if name is None:
        return None
    if type(name) is str and frame.columns.is_unique and name in frame.columns:
        return name
    (position,) = match_names([name], frame.columns.tolist())
    return None if position is None else frame.columns[position]


def find_column(frame: pd.DataFrame, name: str, origin: str = "the table") -> Any:
    """The frame's own spelling of a name, or an error that offers close matches."""
    found = match_column(frame, name)
    if found is None:
        raise InputError(f"There is no column {name!r} in {origin}. {offer(name, frame.columns)}")
    return found


def offer(name: str, present: Iterable[object]) -> str:
    """A sentence with the names that the user may have meant, or else with those that there are."""
    names = [str(other) for other in present]
    every = f"The columns are {listed(names, 12)}." if names else "It has no columns."
    return did_you_mean(name, names) or every


def did_you_mean(name: str, present: Iterable[object]) -> str:
    """A question with the names that are close to a misspelled one, or "" if none is."""
    names = [str(other) for other in present]
    keys = difflib.get_close_matches(name_key(name), {name_key(other) for other in names})
    close = [other for key in keys for other in names if name_key(other) == key]
    return f"Did you mean {' or '.join(map(repr, close))}?" if close else ""


def answer_columns(columns: Iterable[str]) -> list[str]:
    """Return the columns of a log that hold a model's answers, which the next must not learn from.

    They follow the mark in each record, so a feature of the same spelling is not among them.

    >>> answer_columns(["probability_rain", "fewshift_log", "prediction", "probability_yes"])
    ['fewshift_log', 'prediction', 'probability_yes']
    """
    names = list(columns)
    added = names[names.index(MARK) :] if MARK in names else []
    return [name for name in added if _ANSWER.fullmatch(name)]
