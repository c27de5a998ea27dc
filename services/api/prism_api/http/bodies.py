"""How a route takes a JSON body."""

from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict, model_validator
from starlette.datastructures import MutableHeaders

from prism_api.http.errors import BadInput
from prism_decode.decoders.layout import MAX_CONTAINERS


class Body(BaseModel):
    """A misspelt field is refused, since the default in its place would mean something else."""

    model_config = ConfigDict(extra="forbid", strict=True)

    @model_validator(mode="before")
    @classmethod
    def _one_unknown_field(cls, given: Any) -> Any:
        """Only the first is reported, and an error for each of 300,000 takes seconds."""
        if not isinstance(given, dict) or len(given) <= len(cls.model_fields):
            return given
        known = {field.alias or name for name, field in cls.model_fields.items()}
        unknown = next(name for name in given if name not in known)
        return {name: given[name] for name in (*known, unknown) if name in given}


class _Request(Request):
    async def json(self) -> Any:
        body = await self.body()
        if body.count(b"{") + body.count(b"[") > MAX_CONTAINERS:
            raise BadInput("body", f"has more than {MAX_CONTAINERS:,} objects and arrays")
        return await super().json()


class JsonRoute(APIRoute):
    """Whatever the Content-Type: `curl -d` calls it a form. A real form could carry no key."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def as_json(request: Request) -> Response:
            MutableHeaders(scope=request.scope)["content-type"] = "application/json"
            return await handle(_Request(request.scope, request.receive))

        return as_json
