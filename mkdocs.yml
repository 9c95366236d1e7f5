site_name: celery_tempus
site_description: Every scheduled run happens once, on time, and leaves a row.

theme:
  name: mkdocs
  highlightjs: false  # the theme would fetch it from the internet

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start: index.md
  - concepts.md
  - Move in:
      - beat-schedule.md
      - doctor.md
      - from-django-celery-beat.md
      - from-redbeat.md
      - from-crontab.md
      - django.md
      - frameworks.md
  - Write jobs:
      - jobs.md
      - schedules.md
      - business-time.md
      - job-files.md
      - overlap.md
      - limits.md
      - retries.md
      - chains.md
      - workflows.md
      - one-shots.md
      - progress-and-logs.md
      - asyncio.md
      - signals.md
      - testing.md
  - Deploy:
      - deployment.md
      - versions.md
      - databases.md
      - brokers.md
      - replicas.md
      - alerts.md
      - metrics.md
      - tracing.md
      - guarantees.md
      - Delivery: delivery.md
      - performance.md
  - Operate:
      - on-call.md
      - console.md
      - runs.md
      - dead-letters.md
  - Serve other teams:
      - http-jobs.md
      - projects.md
  - Look up:
      - cli.md
      - api.md
      - settings.md
  - Contribute:
      - architecture.md
      - development.md
