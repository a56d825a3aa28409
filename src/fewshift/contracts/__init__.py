"""Drafting and checking Great Expectations suites."""

from fewshift.contracts._check import check_contract, check_file
from fewshift.contracts._draft import draft_contract
from fewshift.contracts._findings import Finding, Validation
from fewshift.contracts._suite import Contract, load_contract

__all__ = [
    "Contract",
    "Finding",
    "Validation",
    "check_contract",
    "check_file",
    "draft_contract",
    "load_contract",
]
