"""Models that give the admin its sections and Django its permissions. They have no tables: use `tempus.*`."""

from __future__ import annotations

from typing import Any

from django.db import models


class _NoRows(models.Manager):
    """Keeps `dumpdata`, and whatever else walks every model, from asking for a table."""

    def get_queryset(self) -> Any:
        return super().get_queryset().none()


class _Section(models.Model):
    id = models.CharField(primary_key=True, max_length=200)

    objects = _NoRows()

    class Meta:
        abstract = True
        managed = False


class Job(_Section):
    class Meta(_Section.Meta):
        pass


class Run(_Section):
    class Meta(_Section.Meta):
        default_permissions = ("view", "change")


class DeadLetter(_Section):
    class Meta(_Section.Meta):
        default_permissions = ("view", "change", "delete")
