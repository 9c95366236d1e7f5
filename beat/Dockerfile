# From the repository's root: docker build -f beat/Dockerfile -t celery-tempus .
FROM python:3.12-slim AS build
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY celery_tempus celery_tempus
RUN python -m venv /opt/tempus && /opt/tempus/bin/pip install --no-cache-dir ".[postgres,mysql,metrics,flower]"

FROM python:3.12-slim
RUN groupadd --gid 10001 tempus && useradd --uid 10001 --gid tempus --no-create-home tempus
COPY --from=build /opt/tempus /opt/tempus
WORKDIR /srv/tempus
COPY beat/service.py beat/sample.py ./
ENV PATH=/opt/tempus/bin:$PATH PYTHONUNBUFFERED=1 PYTHONDONTWRITEBYTECODE=1
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
CMD ["celery", "-A", "service", "beat", "--loglevel=info"]
