"""The Prefect flows of fewshift, its command line, and the commands as Python functions."""

from fewshift_flows.api import backtest, evaluate, load, score, status, train

__all__ = ["backtest", "evaluate", "load", "score", "status", "train"]
