"""Add the renames of jobs and steps, which only their files used to know."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_table(
        "eltmaestro_renames",
        sa.Column("job", sa.String(250), primary_key=True),
        sa.Column("former", sa.String(250), primary_key=True),
        sa.Column("present", sa.String(250), primary_key=True),
        sa.Column("parted_at", sa.DateTime),
    )
