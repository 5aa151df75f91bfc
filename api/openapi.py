"""Documents the bodies that routes read for themselves, which they do so that `4.10` keeps its spelling."""

from functools import cache
from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel

MEDIA = ("application/json", "application/yaml", "application/toml")

_described: list[type[BaseModel]] = []  # by `body`, so that no reference lacks its schema


def body(model: type[BaseModel], *, required: bool = True) -> dict[str, Any]:
    """For a route's `openapi_extra`."""
    _described.append(model)
    reference = {"$ref": f"#/components/schemas/{model.__name__}"}
    return {"requestBody": {"required": required, "content": {media: {"schema": reference} for media in MEDIA}}}


def install(app: FastAPI, *bodies: type[BaseModel]) -> None:
    generate = app.openapi

    @cache
    def with_bodies() -> dict[str, Any]:
        document = generate()
        components = document["components"]
        for model in dict.fromkeys((*bodies, *_described)):
            schema = model.model_json_schema(ref_template="#/components/schemas/{model}")
            components["schemas"] |= schema.pop("$defs", {}) | {model.__name__: schema}
        components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        for path, operations in document["paths"].items():
            for operation in operations.values() if path.startswith("/api/") else ():
                operation["security"] = [{"token": []}]
                for parameter in operation.get("parameters", ()):
                    if parameter["in"] == "path":  # it stands for one of what the step before it names
                        kind = path.partition(f"/{{{parameter['name']}}}")[0].rpartition("/")[2]
                        parameter["description"] = f"The {parameter['name']} of one of the {kind}"
        return document

    app.openapi = with_bodies  # type: ignore[method-assign]
