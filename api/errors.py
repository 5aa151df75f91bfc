"""Every refusal is a status and one clear sentence: `{"detail": "..."}`."""

import logging
import math

from fastapi import FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field
from sqlalchemy import exc

from bisector.errors import BadInput, Fault
from bisector.spec import SpecError
from bisector.store.jobs import Conflict, NoSuchJob

log = logging.getLogger(__name__)


class Refusal(BaseModel):
    detail: str = Field(description="Why it was refused")
    problems: dict[str, str] = Field({}, description="For a spec: the sentence for each field at fault")


class Unauthorized(HTTPException):
    def __init__(self, sentence: str = "this needs a token: send the header 'Authorization: Bearer TOKEN'") -> None:
        super().__init__(401, sentence, {"WWW-Authenticate": "Bearer"})


class Forbidden(BadInput):
    """The token is valid, but may not do this."""


class TooMany(BadInput):
    def __init__(self, sentence: str, retry_after: float) -> None:
        super().__init__(sentence)
        self.retry_after = retry_after


STATUSES = {Forbidden: 403, NoSuchJob: 404, Conflict: 409, TooMany: 429}
EXPECTED = (BadInput, RequestValidationError, Fault, exc.OperationalError, exc.InterfaceError, exc.TimeoutError)


def status_of(error: BadInput) -> int:
    return next((status for kind, status in STATUSES.items() if isinstance(error, kind)), 422)


def explain(error: Exception) -> tuple[int, str]:
    """The status and the sentence for one of `EXPECTED`."""
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        return 422, f"{first['loc'][-1]}: {str(first.get('input'))[:100]!r} {first['msg'].partition(' ')[2]}"
    if isinstance(error, BadInput):
        return status_of(error), str(error)
    log.warning("cannot answer a request: %s", getattr(error, "orig", error))
    return 503, str(error) if isinstance(error, Fault) else "the database is not answering; try again shortly"


def install(app: FastAPI) -> None:
    for kind in EXPECTED:
        app.add_exception_handler(kind, _refuse)


async def _refuse(_: Request, error: Exception) -> JSONResponse:
    status, sentence = explain(error)
    refusal = Refusal(detail=sentence, problems=error.problems if isinstance(error, SpecError) else {})
    wait = math.ceil(error.retry_after) if isinstance(error, TooMany) else 2
    headers = {"Retry-After": str(wait)} if status in (429, 503) else None
    return JSONResponse(refusal.model_dump(exclude_defaults=True), status, headers)
