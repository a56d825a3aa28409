"""One row of counts for each column, so that one expectation covers any number of columns."""

import difflib
import logging
import os
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fewshift.errors import InputError
from fewshift.jobs.contract import ColumnRules, Contract, Rule
from fewshift.tables.column import Column
from fewshift.tables.frames import is_plain, number_blocks
from fewshift.tables.names import match_names
from fewshift.tables.numbers import SECONDS, clock_format, parse_numbers, turned_to_codes

# --- Run rules through Great Expectations, quietly and offline.


# Great Expectations keeps its current context in a global.
_LOCK = threading.Lock()


@dataclass(frozen=True)
class Failure:
    """``rows`` are the positions of some of the ``count`` unexpected rows."""

    count: int | None
    rows: tuple[int, ...]
    observed: Any
    error: str | None


@contextmanager
def _quiet() -> Iterator[None]:
    logger = logging.getLogger("great_expectations")
    with _LOCK, warnings.catch_warnings(action="ignore"):
        level = logger.level
        logger.setLevel(logging.CRITICAL + 1)
        try:
            yield
        finally:
            logger.setLevel(level)


def run_rules(
    contract: Contract, jobs: Sequence[tuple[pd.DataFrame, Sequence[Rule], int]]
) -> list[list[Failure | None]]:
    """For each frame, its rules and the number of rows to name: None for each rule that holds."""
    os.environ.setdefault("GX_ANALYTICS_ENABLED", "false")
    with _quiet():
        import great_expectations as gx
        from great_expectations.data_context.types import base

        config = base.DataContextConfig(
            store_backend_defaults=base.InMemoryStoreBackendDefaults(init_temp_docs_sites=False),
            progress_bars=base.ProgressBarsConfig(globally=False),
            analytics_enabled=False,
        )
        context = gx.get_context(project_config=config, mode="ephemeral")
        source = context.data_sources.add_pandas("fewshift")
        outcomes: list[list[Failure | None]] = []
        for number, (frame, rules, examples) in enumerate(jobs):
            outcomes.append([None] * len(rules))
            if not rules:
                continue
            expectations = [_expectation(contract, rule, n) for n, rule in enumerate(rules)]
            whole = source.add_dataframe_asset(f"{number}").add_batch_definition_whole_dataframe(
                "all"
            )
            validated = whole.get_batch({"dataframe": frame}).validate(
                gx.ExpectationSuite(contract.name, expectations),
                result_format={"result_format": "SUMMARY", "partial_unexpected_count": examples},
                expectation_parameters=dict(contract.parameters),
            )
            for result in validated.results:  # which come back in another order
                rule: Any = result.expectation_config
                if not result.success:
                    outcomes[-1][rule.meta["position"]] = _failure(result)
        return outcomes


def _expectation(contract: Contract, rule: Rule, position: int) -> Any:
    """Built one by one, because a suite drops a mistyped expectation with only a log line."""
    from great_expectations.expectations import registry
    from great_expectations.expectations.expectation_configuration import ExpectationConfiguration

    known = registry.list_registered_expectation_implementations()
    if rule.type not in known:
        close = difflib.get_close_matches(str(rule.type), known, 1)
        raise InputError(
            f"The contract {contract.path} has {rule.type!r}, which Great Expectations does not "
            "know." + (f" Did you mean {close[0]!r}?" if close else "")
        )
    kwargs = {key: value for key, value in rule.kwargs.items() if key != "result_format"}
    try:
        return ExpectationConfiguration(rule.type, kwargs, {"position": position}).to_domain_obj()
    except Exception as error:
        said = " ".join(str(error).split())
        raise InputError(f"The contract {contract.path} has a faulty {rule.type}: {said}") from None


def _failure(result: Any) -> Failure:
    raised = result.exception_info or {}
    entries = [raised] if "raised_exception" in raised else list(raised.values())
    errors = [str(entry["exception_message"]) for entry in entries if entry["raised_exception"]]
    found = result.result or {}
    rows = found.get("partial_unexpected_index_list") or ()
    return Failure(
        found.get("unexpected_count"),
        tuple(row for row in rows if isinstance(row, int)),
        found.get("observed_value"),
        errors[0].strip().splitlines()[0] if errors else None,
    )


# --- One row of counts for each column, so that one expectation covers any number of columns.


COUNTS = ("wrong_type", "out_of_range", "excess_gaps", "unseen_categories")


def column_statistics(frame: pd.DataFrame, profiles: Mapping[str, ColumnRules]) -> pd.DataFrame:
    """For each column that the frame has: its name, position, gaps and the `COUNTS` of cells."""
    found = match_names(list(profiles), frame.columns.tolist())
    names = [name for name, position in zip(profiles, found, strict=True) if position is not None]
    positions = np.array([position for position in found if position is not None], np.int64)
    rules = [profiles[name] for name in names]
    dtypes = frame.dtypes.tolist()
    plain = np.array(
        [
            profile.kind == "number"
            and not profile.missing
            and is_plain(dtypes[at])
            and dtypes[at].kind != "b"
            for profile, at in zip(rules, positions, strict=True)
        ],
        bool,
    )
    counts = {key: np.zeros(len(names), np.int64) for key in (*COUNTS, "gaps")}
    if plain.any():
        low, high = np.array([_bounds(profile) for profile in rules])[plain].T
        for _, block in number_blocks(frame, positions[plain]):
            counts["gaps"][plain] += np.isnan(block).sum(axis=0)
            counts["out_of_range"][plain] += ((block < low) | (block > high)).sum(axis=0)
    for index in np.flatnonzero(~plain):
        for key, cells in faulty_cells(frame.iloc[:, positions[index]], rules[index]):
            counts[key][index] = cells.sum()
    allowed = np.ceil(np.array([profile.gaps for profile in rules]) * len(frame)).astype(np.int64)
    counts["excess_gaps"] = np.maximum(counts["gaps"] - allowed, 0)
    return pd.DataFrame({"name": names, "position": positions, **counts})


def _bounds(profile: ColumnRules) -> tuple[float, float]:
    low, high = profile.min, profile.max
    return -np.inf if low is None else low, np.inf if high is None else high


def parsed_cells(cells: pd.Series, profile: ColumnRules) -> tuple[np.ndarray, np.ndarray]:
    """The cells as numbers, NaN for gaps and their codes, and a mask of those of another kind."""
    column = Column(
        str(cells.name),
        profile.kind,
        style=cells.attrs.get("styles", {}).get("number", "1,234.5") if profile.unit else None,
        categories=tuple(map(str, profile.categories or ())),
        format=clock_format(cells) if profile.unit == SECONDS else None,
        unit=profile.unit,
        not_missing=tuple(cells.attrs.get("not_missing", ())),
    )
    values, wrong = column.parse(cells)
    return np.where(np.isin(values, profile.missing or ()), np.nan, values), wrong


def faulty_cells(cells: pd.Series, profile: ColumnRules) -> Iterator[tuple[str, np.ndarray]]:
    """Masks of the rows behind a column's counts."""
    categories = tuple(map(str, profile.categories or ()))
    values, wrong = parsed_cells(cells, profile)
    yield "gaps", np.isnan(values) & ~wrong
    if profile.kind == "category":
        if categories:
            # Numbers all the way down a column of words are codes, or another column's values.
            words = parse_numbers(pd.Series(categories))[1].all()
            coded = words and not (values >= 0).any() and not parse_numbers(cells)[1].any()
            yield "wrong_type" if coded else "unseen_categories", wrong
        return
    if profile.kind == "number":
        low, high = _bounds(profile)
        if cells.dtype.kind == "b" and (low < -1 or high > 2):
            wrong = ~np.isnan(values)
        yield "out_of_range", ((values < low) | (values > high)) & ~wrong
    is_coded = profile.kind == "number" and wrong.any() and turned_to_codes(cells)
    yield "unseen_categories" if is_coded else "wrong_type", wrong
