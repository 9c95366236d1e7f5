"""Where jobs' definitions come from: code, `beat_schedule`, files and other schedulers.

declarations.py collects what a beat declares, and source.py writes one source's jobs to the store. files/ has
the file formats, importers/ the one-time imports, and periodic_tasks/ django-celery-beat's rows.
"""
