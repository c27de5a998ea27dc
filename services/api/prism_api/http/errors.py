"""Gives every error the one shape, whatever raised it."""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from prism_api.database import QueryFailed
from prism_core.key_material import servable
from prism_runtime.logs import inert

DROPPED_HEADER = "Dropped-Before"
"""`dropped_before`, for a reply that is no object."""


class Error(BaseModel):
    error: str = Field(description="What went wrong; for bad input, it starts with the parameter")
    status: int = Field(description="The HTTP status code")
    dropped_before: int | None = Field(
        default=None,
        exclude_if=lambda height: height is None,
        description="Only if retention has, or may have, dropped it: data is kept from this height",
    )


class Missing(HTTPException):
    """Retention is, or may be, the reason."""

    def __init__(self, status: int, problem: str, dropped_before: int) -> None:
        super().__init__(status, problem)
        self.dropped_before = dropped_before


class BadInput(HTTPException):
    def __init__(self, parameter: str, problem: str) -> None:
        super().__init__(400, f"{parameter}: {problem}")


def documented(status: int, description: str) -> dict[int | str, dict[str, object]]:
    """An entry for a route's `responses`."""
    return {status: {"model": Error, "description": description}}


def error_response(
    status: int, message: str, headers: Mapping[str, str] | None = None
) -> JSONResponse:
    return JSONResponse(Error(error=message, status=status).model_dump(), status, headers)


def _explained(error: Mapping[str, Any]) -> str:
    """Starts with the parameter, or with a place in the body such as `addresses[7].label`."""
    source, *path = error["loc"]
    if error["type"] == "json_invalid":
        return f"body: is not JSON: {error['ctx']['error']} at character {path[0]}"
    problem = error["msg"].removeprefix("Value error, ")
    if source != "body":
        return f"{path[0]}: {problem}"
    place = "".join(f"[{step}]" if isinstance(step, int) else f".{_name(step)}" for step in path)
    return f"{place[1:]}: {problem}" if place else "body: must be a JSON object"


def _name(field: str) -> str:
    return (servable(field[:1000]) or "")[:40]


def handle_errors(app: FastAPI) -> None:
    @app.exception_handler(HTTPException)
    async def refused(_: Request, error: HTTPException) -> JSONResponse:
        return error_response(error.status_code, error.detail, error.headers)

    @app.exception_handler(Missing)
    async def missing(_: Request, error: Missing) -> JSONResponse:
        status, before = error.status_code, error.dropped_before
        reply = Error(error=error.detail, status=status, dropped_before=before)
        return JSONResponse(reply.model_dump(), status)

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> JSONResponse:
        return error_response(400, inert(_explained(error.errors()[0])))

    @app.exception_handler(QueryFailed)
    async def failed(_: Request, error: QueryFailed) -> JSONResponse:
        return error_response(500, str(error))
