"""${message}"""

import sqlalchemy as sa
from alembic import context, op

revision = ${repr(up_revision)}
down_revision = ${repr(down_revision)}


def upgrade() -> None:
    prefix = context.config.attributes["prefix"]
    ${upgrades if upgrades else "pass"}
