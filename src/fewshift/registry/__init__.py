"""Everything that touches MLflow: runs, stored versions, aliases, history and locks."""

from fewshift.registry._arrivals import log_arrivals, with_later_arrivals
from fewshift.registry._history import Ruling
from fewshift.registry._links import comparison_link, run_link, runs_link, ui_address
from fewshift.registry._locks import hold_lock
from fewshift.registry._lookup import find_version, resolve
from fewshift.registry._model_state import (
    CHAMPION,
    ModelState,
    mark_announced,
    model_names,
    read_model_state,
)
from fewshift.registry._ownership import claim_name
from fewshift.registry._package import Package
from fewshift.registry._promotion import current_user, deciding, promote, rollback, unpin
from fewshift.registry._pruning import Removal, check_removal, plan_removal, remove
from fewshift.registry._recipes import log_outcome
from fewshift.registry._runs import (
    Run,
    close_abandoned,
    last_run,
    parent_run,
    read_json,
    without_nan,
)
from fewshift.registry._scoring import (
    SERVED,
    SET_ASIDE,
    last_record,
    log_record,
    scoring_experiment,
)
from fewshift.registry._store import Store, has_store, open_store
from fewshift.registry._versions import left_unjudged, load_version, register

__all__ = [
    "CHAMPION",
    "SERVED",
    "SET_ASIDE",
    "ModelState",
    "Package",
    "Removal",
    "Ruling",
    "Run",
    "Store",
    "check_removal",
    "claim_name",
    "close_abandoned",
    "comparison_link",
    "current_user",
    "deciding",
    "find_version",
    "has_store",
    "hold_lock",
    "last_record",
    "last_run",
    "left_unjudged",
    "load_version",
    "log_arrivals",
    "log_outcome",
    "log_record",
    "mark_announced",
    "model_names",
    "open_store",
    "parent_run",
    "plan_removal",
    "promote",
    "read_json",
    "read_model_state",
    "register",
    "remove",
    "resolve",
    "rollback",
    "run_link",
    "runs_link",
    "scoring_experiment",
    "ui_address",
    "unpin",
    "with_later_arrivals",
    "without_nan",
]
