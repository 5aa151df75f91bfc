"""Keep a repository's watches the same as its `.github/bisector.yml` declares."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from bisector.access import check_repo
from bisector.api.github.defaults import PATH, Defaults
from bisector.api.github.events import Repository
from bisector.api.github.job_requests import principal
from bisector.api.watches import manage
from bisector.api.watches.requests import WatchChange, WatchRequest, check_request
from bisector.errors import BadInput
from bisector.store.database import Database
from bisector.store.watches import Watch


def declared(defaults: Defaults, repository: Repository) -> dict[str, WatchRequest]:
    """Each watch by its name, checked. It looks up host names, so call it outside a transaction."""
    by, requests = principal(repository.full_name.lower(), foreign=False), {}
    for name in defaults.watches:
        try:
            check_repo("repo", repository.clone_url, by.submitter)
            requests[name] = check_request(defaults.watch_fields(name, repository) | {"name": name}, by)
        except BadInput as error:
            raise BadInput(f"{PATH}: watches.{name}: {error}") from None
    return requests


def apply(db: Database, session: Session, repo: str, requests: dict[str, WatchRequest]) -> None:
    """A watch that has changed keeps its checks and its issue."""
    by = principal(repo, foreign=False)
    watches = {one.name: one for one in session.scalars(select(Watch).filter_by(owner=by.name).with_for_update())}
    for name, watch in watches.items():
        if name not in requests:
            manage.remove(db, session, watch)
    for name, request in requests.items():
        if name in watches:
            manage.apply_change(db, session, watches[name], WatchChange(spec=request.spec, every=request.every))
        else:
            manage.create(db, session, request, by)
