"""Who may read a job. Nothing says which credentials an old job used, so each starts out shared with no one."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("audience", sa.Text(), nullable=True))
    op.add_column("tokens", sa.Column("reads", sa.JSON(), nullable=False, server_default="[]"))
