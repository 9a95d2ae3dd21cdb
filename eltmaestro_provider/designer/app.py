"""The designer's web application."""

from __future__ import annotations

from pathlib import Path

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse

from eltmaestro_provider.designer import catalog, drafts, forms, jobs, renaming, runs, versions
from eltmaestro_provider.designer.folder import ChangedOnDisk, JobFolder
from eltmaestro_provider.errors import EltError
from eltmaestro_provider.hooks.secrets import SECRETS


def create_app(root: Path, token: str, port: int) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.state.folder = JobFolder(root.resolve())
    for module in (catalog, drafts, forms, jobs, renaming, runs, versions):
        app.include_router(module.router, prefix="/api")

    @app.exception_handler(EltError)
    def explain(request: Request, error: EltError) -> JSONResponse:
        return JSONResponse({"message": SECRETS.mask(str(error))}, 412 if isinstance(error, ChangedOnDisk) else 409)

    return app
