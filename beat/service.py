"""A Celery app configured from the environment: `celery -A service beat`.

Beat sends tasks by name, so it needs none of their code. Tempus reads the TEMPUS_* variables itself.
"""

import json
import os

from celery import Celery

from celery_tempus import Tempus

# Their defaults, a local broker and a file that goes with the container, would fail quietly.
if missing := [name for name in ("CELERY_BROKER_URL", "TEMPUS_DATABASE_URL") if not os.environ.get(name)]:
    raise SystemExit(f"Set {' and '.join(missing)} in the environment.")

try:
    more_settings = dict(json.loads(os.environ.get("CELERY_SETTINGS") or "{}"))
except (TypeError, ValueError) as error:
    raise SystemExit(f"CELERY_SETTINGS must be a JSON object: {error}") from None

app = Celery(os.environ.get("CELERY_APP_NAME") or "tempus")
app.conf.update(
    beat_scheduler="celery_tempus.Scheduler",
    timezone=os.environ.get("CELERY_TIMEZONE") or "UTC",
    imports=os.environ.get("CELERY_IMPORTS", "").replace(",", " ").split(),
)
app.conf.update(more_settings)
tempus = Tempus(app)
