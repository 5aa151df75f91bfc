"""The watch routes, under /api/v1."""

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from bisector.api.auth import Anyone, Db, Reader, Writer
from bisector.api.errors import Refusal
from bisector.api.openapi import body
from bisector.api.routes import Fields
from bisector.api.watches import manage, requests
from bisector.api.watches.documents import WatchDocument, watch_document, watch_documents

router = APIRouter(prefix="/api/v1", responses={"4XX": {"model": Refusal, "description": "Refused, with the reason"}})


class WatchList(BaseModel):
    watches: list[WatchDocument] = Field(description="Oldest first")


@router.post("/watches", status_code=201, openapi_extra=body(requests.WatchRequest))
def create_watch(who: Writer, fields: Fields, db: Db, http: Request, response: Response) -> WatchDocument:
    """Follow a branch, or the newest version. It is checked at once, and then at the interval."""
    request = requests.check_request(fields, who)
    requests.try_branch(request.spec, who, http.app.state.settings)
    with db.write() as session:
        document = watch_document(db, session, manage.create(db, session, request, who), who)
    response.headers["Location"] = f"{router.prefix}/watches/{document.id}"
    return document


@router.get("/watches")
def list_watches(who: Reader, db: Db) -> WatchList:
    """Watches, oldest first."""
    with db.read() as session:
        return WatchList(watches=watch_documents(db, session, who))


@router.get("/watches/{id}")
def read_watch(id: str, who: Anyone, db: Db) -> WatchDocument:
    """A watch and its checks. Only its owner and administrators see its secrets."""
    with db.read() as session:
        return watch_document(db, session, manage.readable(session, id, who), who)


@router.patch("/watches/{id}", openapi_extra=body(requests.WatchChange))
def change_watch(id: str, who: Writer, fields: Fields, db: Db, http: Request) -> WatchDocument:
    """Edit, pause or resume a watch. It keeps its history."""
    with db.write() as session:
        watch = manage.own(session, id, who)
    change = requests.check_change(watch, fields, who, http.app.state.authenticator, http.app.state.settings)
    with db.write() as session:
        manage.apply_change(db, session, watch := manage.own(session, id, who), change)
        return watch_document(db, session, watch, who)


@router.post("/watches/{id}/accept")
def accept_watch(id: str, who: Writer, db: Db) -> WatchDocument:
    """Take the slowdown that the latest check found as intended, and compare later versions with that one."""
    with db.write() as session:
        manage.accept(session, watch := manage.own(session, id, who))
        return watch_document(db, session, watch, who)


@router.post("/watches/{id}/check", status_code=202)
def check_watch(id: str, who: Writer, db: Db) -> WatchDocument:
    """Check now. A tip that already has its answer is not tested again."""
    with db.write() as session:
        manage.check_now(db, session, watch := manage.own(session, id, who))
        return watch_document(db, session, watch, who)


@router.delete("/watches/{id}", status_code=204)
def remove_watch(id: str, who: Writer, db: Db) -> None:
    """Remove a watch, and cancel its check if one is under way. Its jobs stay."""
    with db.write() as session:
        manage.remove(db, session, manage.own(session, id, who))
