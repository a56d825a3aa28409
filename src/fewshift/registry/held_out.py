"""TEMP."""

from fewshift.registry.figures import read_figures  # noqa: F401  # TEMP
from fewshift.registry.runs import Run


def log_card(store, run_id, page):  # TEMP: Run.of(store, run_id).log_text("card.html", page)
    Run.of(store, run_id).log_text("card.html", page)


def log_held_out(*_):  # TEMP: delete the call, the register stage does it
    pass
