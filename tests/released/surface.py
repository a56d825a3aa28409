"""The names that programs use: ``python tests/released/surface.py`` prints those of this fewshift."""

import inspect
import json

import fewshift
import fewshift_flows
from fewshift.jobs.job import Job
from fewshift_flows.cli import cli


def signatures():
    """Map each public function and method to its parameters, as they are written."""
    found = {f"fewshift_flows.{n}": getattr(fewshift_flows, n) for n in fewshift_flows.__all__}
    for name in fewshift.__all__:
        found[name] = public = getattr(fewshift, name)
        for method, function in inspect.getmembers(public, inspect.isfunction):
            if not method.startswith("_") and function.__module__.startswith("fewshift"):
                found[f"{name}.{method}"] = function
    return {
        name: [
            f"{'*' * (parameter.kind is parameter.KEYWORD_ONLY)}{parameter.name}"
            for parameter in inspect.signature(function).parameters.values()
        ]
        for name, function in found.items()
    }


def flags():
    return {
        name: sorted(flag for option in command.params for flag in option.opts if flag[0] == "-")
        for name, command in cli.commands.items()
    }


def job_keys():
    schema = Job.model_json_schema()
    sections = [schema, *schema["$defs"].values()]
    return sorted({key for section in sections for key in section.get("properties", ())})


if __name__ == "__main__":
    from fewshift.training.recipes import ALIASES, RECIPES

    names = {"signatures": signatures(), "flags": flags(), "job_keys": job_keys()}
    print(json.dumps(names | {"recipes": sorted(RECIPES | ALIASES)}, indent=1))
