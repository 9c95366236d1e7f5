# FLOWER_PASSWORD=... docker compose up --build, then open http://127.0.0.1:5555 as `admin`.
x-environment: &environment
  CELERY_BROKER_URL: redis://redis:6379/0
  CELERY_IMPORTS: sample
  TEMPUS_DATABASE_URL: postgresql+psycopg://postgres:${POSTGRES_PASSWORD:-tempus}@postgres:5432/postgres

x-tempus: &tempus
  build:
    context: .
    dockerfile: beat/Dockerfile
  environment: *environment
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-beat: &beat
  <<: *tempus
  command: [celery, -A, service, beat, --loglevel=info]
  environment:
    <<: *environment
    TEMPUS_METRICS_HOST: 0.0.0.0
    TEMPUS_METRICS_PORT: "9808"
    TEMPUS_PROBE_PORT: "8080"
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/ready', timeout=3)"]
    interval: 10s
  stop_grace_period: 30s

services:
  postgres:
    image: postgres:15
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-tempus}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP: the server that first sets the database up answers on its socket only.
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, postgres]
      interval: 2s
      retries: 30
    restart: unless-stopped

  redis:
    image: redis:7
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 2s
      retries: 30
    restart: unless-stopped

  beat-1:
    <<: *beat
    ports: ["127.0.0.1:9808:9808"]

  beat-2:
    <<: *beat
    ports: ["127.0.0.1:9809:9808"]

  worker:
    <<: *tempus
    command: [celery, -A, service, worker, --loglevel=info, --concurrency=2, --task-events]

  flower:
    <<: *tempus
    command: [celery, -A, service, flower, --address=0.0.0.0, --port=5555]
    environment:
      <<: *environment
      FLOWER_BASIC_AUTH: admin:${FLOWER_PASSWORD:?choose a password for Flower}
    ports: ["127.0.0.1:5555:5555"]

volumes:
  postgres:
