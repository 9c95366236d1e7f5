"""The OpenAPI document, made from the routes and their models."""

from __future__ import annotations

import inspect
from functools import cache
from importlib.metadata import version
from typing import Any

from pydantic import TypeAdapter

from celery_tempus.admin.requests import Error
from celery_tempus.admin.routes import ROUTES, Route
from celery_tempus.model.json_schema import job_schema

_REFERENCE = "#/components/schemas/{model}"
_ERRORS = {
    "401": "No login or no valid key.",
    "403": "You may not do that, Flower is read-only, or the XSRF token is missing.",
    "404": "There is no such thing, as far as you can see.",
    "409": "It exists already, or is not in a state for that.",
    "413": "The body is larger than 4 MiB.",
    "422": "The input is refused.",
    "503": "The database is not available.",
}
_ABOUT = (
    "Send an API key as `Authorization: Bearer KEY`. Flower's own login works too, but then a change also "
    "needs the `_xsrf` cookie repeated in the header `X-XSRFToken`. Every change is a POST."
)


@cache
def document(base: str) -> dict[str, Any]:
    """Build the document for an API that is served at `base`."""
    job = job_schema(_REFERENCE)
    schemas: dict[str, Any] = {**job.pop("$defs"), "Job": job}
    paths: dict[str, dict[str, Any]] = {}
    for route in ROUTES:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    ways_in = {"key": {"type": "http", "scheme": "bearer"}, "login": {"type": "http", "scheme": "basic"}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Tempus", "version": version("celery-tempus"), "description": _ABOUT},
        "servers": [{"url": base}],
        "security": [{name: []} for name in ways_in],
        "paths": paths,
        "components": {"schemas": dict(sorted(schemas.items())), "securitySchemes": ways_in},
    }


def _schema(kind: Any, schemas: dict[str, Any]) -> dict[str, Any]:
    """Return a type's JSON Schema, and add the models that it refers to to `schemas`."""
    found, definitions = TypeAdapter.json_schemas(
        [(None, "validation", TypeAdapter(kind))], ref_template=_REFERENCE
    )
    schemas.update(definitions.get("$defs", {}))
    return found[None, "validation"]


def _operation(route: Route, schemas: dict[str, Any]) -> dict[str, Any]:
    def content(kind: Any) -> dict[str, Any]:
        return {"content": {"application/json": {"schema": _schema(kind, schemas)}}}

    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string", "minLength": 1}}
        for name in route.pattern.groupindex
    ]
    query = route.query.model_json_schema()
    for name, field in query.get("properties", {}).items():
        schema = field["anyOf"][0] if "anyOf" in field else field  # a query has no null
        about = {"description": field.get("description", ""), "required": name in query.get("required", ())}
        parameters.append({"name": name, "in": "query", "schema": schema, **about})
    responses = {"200": {"description": "Done.", **content(route.response)}}
    if route.body == "jobs":
        responses["207"] = {"description": "Some jobs were refused.", **content(route.response)}
    responses.update((status, {"description": text, **content(Error)}) for status, text in _ERRORS.items())
    operation: dict[str, Any] = {
        "operationId": route.operation_id,
        "summary": inspect.cleandoc(route.function.__doc__ or "").partition("\n")[0],
        "tags": [route.path.split("/")[1]],
        "parameters": parameters,
        "responses": responses,
    }
    if isinstance(route.body, str):
        job = {"$ref": _REFERENCE.format(model="Job")}
        schema = job if route.body == "job" else {"type": "array", "items": job}
        operation["requestBody"] = {"required": True, "content": {"application/json": {"schema": schema}}}
    elif route.body:
        operation["requestBody"] = {"required": True, **content(route.body)}
    return operation


def type_of(schema: dict[str, Any]) -> str:
    """Describe a schema's type in a few words."""
    if "$ref" in schema:
        return str(schema["$ref"].rpartition("/")[2])
    if "enum" in schema:
        return " | ".join(map(str, schema["enum"]))
    if "const" in schema:
        return str(schema["const"])
    if choices := schema.get("anyOf") or schema.get("oneOf"):
        return " | ".join(dict.fromkeys(map(type_of, choices)))
    if isinstance(schema.get("type"), list):
        return " | ".join(type_of({**schema, "type": kind}) for kind in schema["type"])
    if schema.get("type") == "null":
        return "null"
    if isinstance(schema.get("items"), dict) and schema.get("type") == "array":
        return f"list of {type_of(schema['items'])}"
    return str(schema.get("format") or schema.get("type") or "any")
