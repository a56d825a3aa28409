"""Run rules through Great Expectations, quietly and offline."""

import difflib
import logging
import os
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pandas as pd

from fewshift.contracts._suite import Contract, Rule
from fewshift.errors import InputError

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
