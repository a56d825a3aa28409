"""Running a contract's rules through Great Expectations, quietly and offline."""

import difflib
import logging
import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from fewshift.errors import InputError
from fewshift.jobs.contract import COLUMN_KEYS, Contract, Rule
from fewshift.tables.labels import match_labels
from fewshift.tables.names import match_column, name_key
from fewshift.tables.weights import sampling_weights

EXAMPLES = 3  # rows that a finding names
# Great Expectations keeps its current context in a global.
_LOCK = threading.Lock()


@dataclass(frozen=True)
class Failure:
    """A rule that does not hold. ``rows`` are positions of some of the ``count`` unexpected rows.

    For a rule on the column statistics, they are all the rows of that table which fail.
    """

    rule: Rule
    count: int | None
    rows: tuple[int, ...]
    observed: Any
    error: str | None


def run_rules(
    contract: Contract, rules: Sequence[Rule], frame: pd.DataFrame, statistics: pd.DataFrame
) -> list[Failure]:
    """Run each rule on a table's rows or on its column ``statistics``, and return those that fail."""
    weights = sampling_weights(frame)
    on_statistics = [rule for rule in rules if rule.on_statistics]
    others = [rule for rule in rules if not rule.on_statistics]
    on_classes = [rule for rule in others if contract.lists_classes(rule)]
    on_count = [rule for rule in others if weights is not None and "row_count" in rule.type]
    on_cells = [rule for rule in others if rule not in on_classes + on_count]
    # A sample is as long as the table that it stands for.
    length = pd.DataFrame(index=pd.RangeIndex(0 if weights is None else round(weights.sum())))
    with _data_source() as source:

        def run(given: list[Rule], table: pd.DataFrame, adapted: list[Rule]) -> Iterator[Failure]:
            examples = max(1, len(table)) if table is statistics else EXAMPLES
            results = _results(source, contract, table, adapted, examples) if given else []
            return (_failure(r, x) for r, x in zip(given, results, strict=True) if not x.success)

        return [
            *run(on_cells, *_for_cells(contract, frame, on_cells)),
            *run(on_classes, *_for_classes(contract, frame, on_classes)),
            *run(on_count, length, on_count),
            *run(on_statistics, statistics, on_statistics),
        ]


@contextmanager
def _data_source() -> Iterator[Any]:
    """Open a context that stores nothing, sends nothing and prints nothing."""
    os.environ.setdefault("GX_ANALYTICS_ENABLED", "false")
    logger = logging.getLogger("great_expectations")
    with _LOCK, warnings.catch_warnings(action="ignore"):
        level = logger.level
        logger.setLevel(logging.CRITICAL + 1)
        try:
            import great_expectations as gx
            from great_expectations.data_context.types import base

            stores = base.InMemoryStoreBackendDefaults(init_temp_docs_sites=False)
            config = base.DataContextConfig(
                store_backend_defaults=stores,
                progress_bars=base.ProgressBarsConfig(globally=False),
                analytics_enabled=False,
            )
            context = gx.get_context(project_config=config, mode="ephemeral")
            yield context.data_sources.add_pandas("fewshift")
        finally:
            logger.setLevel(level)


def _results(
    source: Any, contract: Contract, frame: pd.DataFrame, rules: list[Rule], examples: int
) -> list[Any]:
    """Validate a frame, and return the results in the order of the rules."""
    import great_expectations as gx

    expectations = [_expectation(contract, rule, n) for n, rule in enumerate(rules)]
    asset = source.add_dataframe_asset(str(len(source.assets)))
    batch = asset.add_batch_definition_whole_dataframe("all").get_batch({"dataframe": frame})
    validated = batch.validate(
        gx.ExpectationSuite(contract.name, expectations),
        result_format={"result_format": "SUMMARY", "partial_unexpected_count": examples},
        expectation_parameters=dict(contract.parameters),
    )
    return sorted(validated.results, key=lambda result: result.expectation_config.meta["position"])


def _expectation(contract: Contract, rule: Rule, position: int) -> Any:
    """Build one expectation. A suite would drop a mistyped one with only a log line."""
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


def _failure(rule: Rule, result: Any) -> Failure:
    raised = result.exception_info or {}
    entries = [raised] if "raised_exception" in raised else list(raised.values())
    errors = [str(entry["exception_message"]) for entry in entries if entry["raised_exception"]]
    found = result.result or {}
    rows = found.get("partial_unexpected_index_list") or ()
    return Failure(
        rule,
        found.get("unexpected_count"),
        tuple(row for row in rows if isinstance(row, int)),
        found.get("observed_value"),
        errors[0].strip().splitlines()[0] if errors else None,
    )


def _for_cells(
    contract: Contract, frame: pd.DataFrame, rules: list[Rule]
) -> tuple[pd.DataFrame, list[Rule]]:
    """Return only the columns that the rules look at, for speed, and the rules in their spelling."""
    if any(rule.kwargs.get("row_condition") or _sees_all_columns(rule) for rule in rules):
        lists = [r.kwargs.get(key) or () for r in rules for key in ("column_set", "column_list")]
        spelling = {name_key(n): n for names in (contract.columns or (), *lists) for n in names}
        renamed = [spelling.get(name_key(name), name) for name in frame.columns.tolist()]
        cells = frame.set_axis(renamed, axis=1) if len(set(renamed)) == len(renamed) else frame
    else:
        used = [match_column(frame, name) for rule in rules for name in rule.columns]
        cells = frame[list(dict.fromkeys(used))]
    cells = cells.reset_index(drop=True)
    numbers = {name_key(n): line for n, line in contract.profiles.items() if line.kind == "number"}
    for name in {match_column(cells, name) for rule in rules for name in rule.columns}:
        if contract.is_label(name):
            cells[name] = cells[name].mask(match_labels(cells[name], contract.classes) == -1)
        elif isinstance(cells[name].dtype, pd.SparseDtype):
            cells[name] = cells[name].sparse.to_dense()
        elif (line := numbers.get(name_key(name))) and (cells[name].dtype == object or line.unit):
            cells[name] = line.parse(cells[name]).values  # a word among them is reported once
    return cells, [_adapted(rule, cells) for rule in rules]


def _adapted(rule: Rule, cells: pd.DataFrame) -> Rule:
    """Spell a rule's columns as a table does, and a date's bounds so that pandas can compare them."""
    kwargs = {k: match_column(cells, v) if k in COLUMN_KEYS else v for k, v in rule.kwargs.items()}
    if "column_list" in kwargs and rule.columns:
        kwargs["column_list"] = [match_column(cells, name) for name in kwargs["column_list"]]
    is_date = kwargs.get("column") is not None and cells[kwargs["column"]].dtype.kind == "M"
    for key in ("min_value", "max_value"):
        if is_date and isinstance(text := kwargs.get(key), str):
            moment = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce")
            kwargs[key] = text if moment is pd.NaT else moment.tz_convert(None).to_pydatetime()
    return replace(rule, kwargs=kwargs)


def _sees_all_columns(rule: Rule) -> bool:
    by_position = "column_index" in rule.kwargs or rule.type.startswith("expect_table_column")
    return by_position or (not rule.columns and "row_count" not in rule.type)


def _for_classes(
    contract: Contract, frame: pd.DataFrame, rules: list[Rule]
) -> tuple[pd.DataFrame, list[Rule]]:
    """Spell labels and the rules' classes as codes, so that "1" and 1.0 are in a set that has 1."""
    if not rules:
        return pd.DataFrame(), []
    classes = [value for rule in rules for value in rule.kwargs["value_set"]]
    codes = pd.Series(match_labels(contract.labels(frame), classes))
    edits = [{"value_set": match_labels(r.kwargs["value_set"], classes).tolist()} for r in rules]
    return pd.DataFrame({"class": codes.mask(codes == -1)}), [
        replace(rule, kwargs={**rule.kwargs, **edit, "column": "class"})
        for rule, edit in zip(rules, edits, strict=True)
    ]
