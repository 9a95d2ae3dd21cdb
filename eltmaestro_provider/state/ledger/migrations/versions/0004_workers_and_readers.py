"""Add the process of each task, the exports that nobody has read, and the columns by which jobs read tables."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("eltmaestro_steps", sa.Column("worker", sa.Text))
    op.create_table(
        "eltmaestro_unread_exports",
        sa.Column("step_key", sa.String(64), primary_key=True),
        sa.Column("location", sa.Text, nullable=False),
        sa.Column("run_uuid", sa.String(36), nullable=False),
        sa.Column("start", sa.JSON, nullable=False),
    )
    op.create_table(
        "eltmaestro_range_columns",
        sa.Column("job_id", sa.Integer, sa.ForeignKey("eltmaestro_jobs.id"), nullable=False, index=True),
        sa.Column("schema_name", sa.Text, nullable=False),
        sa.Column("table_name", sa.Text, nullable=False, index=True),
        sa.Column("column_name", sa.Text, nullable=False),
    )
