"""Add which of Airflow's tries wrote each step's record, and the statements that the try sent."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("eltmaestro_steps", sa.Column("try_number", sa.Integer))
    op.add_column("eltmaestro_steps", sa.Column("map_index", sa.Integer))
    op.add_column("eltmaestro_evidence", sa.Column("executed", sa.JSON))
