"""Makes no table. The store's own revisions do, just before Django migrates."""

from typing import Any

from django.db import migrations, models


def _model(name: str, **options: Any) -> Any:
    key = models.CharField(max_length=200, primary_key=True, serialize=False)
    return migrations.CreateModel(name, [("id", key)], {"abstract": False, "managed": False, **options})


class Migration(migrations.Migration):
    initial = True
    operations = [  # noqa: RUF012
        _model("Job"),
        _model("Run", default_permissions=("view", "change")),
        _model("DeadLetter", default_permissions=("view", "change", "delete")),
    ]
