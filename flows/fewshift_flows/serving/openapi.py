"""The OpenAPI description of a served version, with its own columns and classes."""

from typing import Any

from fewshift.events.schema import HistorySchema
from fewshift.pyfunc import PROBABILITY
from fewshift.tables.column import Column
from fewshift.tables.names import AUDIT
from fewshift_flows.serving.protocol import CSV, FORMS, JSON, PARQUET, LoadedVersion

_ERRORS = {
    "400": "A malformed body, a missing column, or a cell that its column cannot hold.",
    "413": "The body is too large.",
    "415": "Another content type.",
    "500": "Scoring stopped, as it does when memory runs out.",
    "503": "No version is loaded yet.",
}
_TEXT = {"type": "string"}
_TYPES = {"number": ["number", "string"], "boolean": ["boolean", "integer", "string"]}
_MOST_EXAMPLES = 20


def description(loaded: LoadedVersion) -> dict[str, Any]:
    """Return an OpenAPI 3.1 document."""
    health = _responses(
        "The loaded version.",
        _object(name=_TEXT, version={"type": "integer"}, problem={"type": ["string", "null"]}),
        "503",
    )
    reasons = {"type": "integer", "minimum": 0, "description": "Reasons to give for each row."}
    binary = {"schema": {"type": "string", "format": "binary"}}
    answer = _object(
        predictions=_list(_named("Prediction")),
        name=_TEXT,
        version={"type": "integer"},
        warnings=_list(_TEXT),
    )
    invocations = {
        "summary": "Answer rows, in their order.",
        "parameters": [{"name": "reasons", "in": "query", "schema": reasons}],
        "requestBody": {
            "required": True,
            "content": {JSON: {"schema": _body(reasons)}, CSV: {"schema": _TEXT}, PARQUET: binary},
        },
        "responses": _responses("One prediction for each row.", answer, *_ERRORS),
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": loaded.name, "version": str(loaded.version)},
        "paths": {
            "/invocations": {"post": invocations},
            "/health": {"get": {"responses": health}},
            "/ping": {"get": {"responses": health}},
            "/version": {"get": {"responses": {"200": {"description": "MLflow's version."}}}},
            "/metrics": {"get": {"responses": {"200": {"description": "Prometheus metrics."}}}},
        },
        "components": {"schemas": _components(loaded)},
    }


def _components(loaded: LoadedVersion) -> dict[str, Any]:
    model = loaded.model
    identity = {loaded.roles.id: {"description": "The row's id."}} if loaded.roles.id else {}
    probabilities = {f"{PROBABILITY}{label}": {"type": "number"} for label in model.classes}
    answers = {"prediction": {"enum": model.class_array.tolist()}, **probabilities}
    if loaded.audit:
        answers[AUDIT] = {"type": "boolean", "description": "The row is drawn for review."}
    schema = model.schema
    cells = {c.name: _cell(c) for c in schema.columns if c.name not in schema.derived}
    needed = set(model.needed)
    if isinstance(schema, HistorySchema):
        *keys, time = schema.links
        links = {key: {"description": "Joins the row to its events."} for key in keys}
        links[time] = {"description": "The row sees the events before this. By default, now."}
        cells, needed = links | cells, needed | set(keys)
    # A name with a dot may also come as a nested object.
    required = [name for name in cells if name in needed and "." not in name]
    return {
        "Row": {"type": "object", "properties": identity | cells, "required": required},
        "Prediction": {"type": "object", "properties": identity | answers, "required": [*answers]},
        "Error": _object(error_code=_TEXT, message=_TEXT),
    }


def _cell(column: Column) -> dict[str, Any]:
    cell: dict[str, Any] = {"description": column.description}
    if column.kind in _TYPES:
        cell["type"] = [*_TYPES[column.kind], "null"]
    return cell | ({"examples": column.categories[:_MOST_EXAMPLES]} if column.categories else {})


def _body(reasons: dict[str, Any]) -> dict[str, Any]:
    records, grid = _list(_named("Row")), _list({"type": "array"})
    either = {"anyOf": [records, grid, {"type": "object"}]}
    forms = (_object(columns=_list(_TEXT), data=grid), records, either, either)
    params = {"type": "object", "properties": {"reasons": reasons}}
    return {
        "type": "object",
        "properties": {**dict(zip(FORMS, forms, strict=True)), "params": params},
        "oneOf": [{"required": [form]} for form in FORMS],
    }


def _responses(success: str, schema: dict[str, Any], *errors: str) -> dict[str, Any]:
    listed = {"200": (success, schema)} | {e: (_ERRORS[e], _named("Error")) for e in errors}
    return {
        status: {"description": text, "content": {JSON: {"schema": content}}}
        for status, (text, content) in listed.items()
    }


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": [*properties]}


def _list(items: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": items}


def _named(component: str) -> dict[str, str]:
    return {"$ref": f"#/components/schemas/{component}"}
