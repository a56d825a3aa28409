"""TEMP."""

from fewshift_flows.tasks import training


def register(
    context, inputs, diagnosis, outcome
):  # TEMP: version = training.register(context, inputs, outcome)
    return training.register(context, inputs, outcome).number
