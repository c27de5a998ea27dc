"""Puts the routes together, and describes them."""

import time
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI
from starlette.middleware.cors import CORSMiddleware

from prism_api.database import Database
from prism_api.errors import documented, handle_errors
from prism_api.inputs import require_text
from prism_api.live.feed import Feed
from prism_api.middleware import Observe
from prism_api.routes import (
    accounts,
    addresses,
    blocks,
    evm,
    failures,
    memos,
    overview,
    payments,
    stream,
    transactions,
    transfers,
    web,
)

_DESCRIPTION = (
    "Read-only access to the indexed chain. Money and ids are decimal strings, times are"
    " ISO 8601 in UTC, and newest means latest in the chain."
)


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Bad input gets 400 here, so FastAPI's own 422 is taken out."""
        document = super().openapi()
        for path in document["paths"].values():
            for operation in path.values():
                operation["responses"].pop("422", None)
        for name in ("HTTPValidationError", "ValidationError"):
            document["components"]["schemas"].pop(name, None)
        return document


def create_app(database: Database | None) -> FastAPI:
    """With no database, the app can only describe itself."""
    app = _Api(
        title="Prism",
        version=version("prism-indexer"),
        description=_DESCRIPTION,
        redoc_url=None,
        # A route function's name is its operation id, and so a method in generated clients.
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.database = database
    app.state.feed = database and Feed(database)
    app.state.began = time.monotonic()
    handle_errors(app)
    app.add_middleware(Observe)
    app.add_middleware(CORSMiddleware, allow_origins=["*"], allow_headers=["*"])

    app.include_router(overview.probes)
    app.include_router(web.router)
    errors = documented(400, "Bad input") | documented(500, "The database is away or too slow")
    lists = (blocks, transactions, failures, transfers, payments, addresses, memos, accounts)
    for module in (overview, *lists, stream, evm):
        app.include_router(module.router, dependencies=[Depends(require_text)], responses=errors)
    return app


def openapi_document() -> dict[str, Any]:
    return create_app(None).openapi()
