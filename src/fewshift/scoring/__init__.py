"""Using a stored version on tables. Import each module by itself, so that `predict` starts quickly."""


def __getattr__(name: str) -> object:
    if name != "rows_to_label":
        raise AttributeError(name)
    from fewshift.scoring._suggestions import rows_to_label

    return rows_to_label
