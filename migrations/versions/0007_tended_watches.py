"""Watches that can be paused and that keep figures, and probes that name a release as other candidates are named."""

import json
import zlib
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("watches", sa.Column("paused", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.add_column("watches", sa.Column("looked_at", sa.Double(), nullable=True))
    op.add_column("watch_checks", sa.Column("figures", sa.JSON(), nullable=False, server_default="{}"))
    op.add_column("watch_checks", sa.Column("accepted", sa.Boolean(), nullable=False, server_default=sa.false()))

    probes, db = sa.table("probes", sa.column("id"), sa.column("target", sa.LargeBinary())), op.get_bind()
    for probe_id, packed in db.execute(sa.select(probes).where(probes.c.target.is_not(None))).all():
        if (target := json.loads(zlib.decompress(packed))) and "package" in target:
            packed = zlib.compress(json.dumps(_with_artifact(target)).encode())
            db.execute(probes.update().where(probes.c.id == probe_id).values(target=packed))


def _with_artifact(target: dict[str, Any]) -> dict[str, Any]:
    package = target.pop("package")
    return target | {"space": "package", "artifact": package} if package else target
