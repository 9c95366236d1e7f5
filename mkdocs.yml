site_name: celery_tempus
site_description: Every scheduled run happens once, on time, and leaves a row.

theme:
  name: material
  font: false  # the theme would fetch its fonts from the internet
  icon:
    logo: material/clock-check-outline
  features:
    - navigation.tabs
    - navigation.sections
    - navigation.footer
    - content.code.copy
    - search.highlight
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: {icon: material/weather-night, name: Switch to dark}
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: {icon: material/weather-sunny, name: Switch to light}

extra_css:
  - site.css

markdown_extensions:
  - toc: {permalink: true, toc_depth: 3}
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_labels: false
            show_if_no_docstring: true
            members_order: source
            filters: ["!^_"]
            separate_signature: true
            show_signature_annotations: true
            line_length: 88

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Start:
      - Quick start: index.md
      - concepts.md
      - comparison.md
  - How to:
      - Move in:
          - beat-schedule.md
          - from-django-celery-beat.md
          - from-redbeat.md
          - from-crontab.md
          - doctor.md
          - django.md
          - frameworks.md
      - Write jobs:
          - jobs.md
          - changing-jobs.md
          - schedules.md
          - business-time.md
          - catch-up.md
          - deadlines.md
          - job-files.md
          - secrets.md
          - overlap.md
          - limits.md
          - retries.md
          - chains.md
          - workflows.md
          - nightly-workflow.md
          - one-shots.md
          - delay.md
          - progress-and-logs.md
          - asyncio.md
          - testing.md
      - Deploy:
          - deployment.md
          - databases.md
          - brokers.md
          - replicas.md
          - alerts.md
          - metrics.md
          - tracing.md
      - Operate:
          - on-call.md
          - console.md
          - console-jobs.md
          - runs.md
          - dead-letters.md
      - Serve other teams:
          - http-jobs.md
          - projects.md
      - Contribute:
          - development.md
  - Explanation:
      - guarantees.md
      - delivery.md
      - performance.md
      - architecture.md
  - Reference:
      - python.md
      - cli.md
      - api.md
      - settings.md
      - signals.md
      - versions.md
