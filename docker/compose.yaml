# fewshift for a team. docs/guide/servers.md says how to start it, and what to add before exposing it.
name: fewshift

x-service: &service
  image: fewshift
  # The image is built here, and is never fetched by that name.
  pull_policy: never
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-no-telemetry: &no-telemetry
  DO_NOT_TRACK: "1"
  MLFLOW_DISABLE_TELEMETRY: "true"
  MLFLOW_MODEL_CATALOG_URI: ""
  PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY: "false"
  PREFECT_SERVER_ANALYTICS_ENABLED: "false"

x-health: &health
  interval: 10s
  timeout: 10s
  retries: 3
  start_period: 120s

# Fails unless the address that follows it answers with success.
x-get: &get import sys, urllib.request; urllib.request.urlopen(sys.argv[1], timeout=8)

x-data: &data
  type: bind
  source: ${FEWSHIFT_DATA:?set it in docker/.env}
  target: /workspace/data
  read_only: true

# Whatever works on a job sees the same files and variables: Dask's workers read and write too.
x-jobs: &jobs
  # The variables that job files name: database URLs, storage's credentials and webhooks.
  env_file: [{path: jobs.env, required: false}]
  volumes: [workspace:/workspace, *data]

services:
  postgres:
    image: postgres:17
    command: [postgres, -h, 0.0.0.0, -p, "5432"]
    restart: unless-stopped
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in docker/.env}
      MLFLOW_DB_PASSWORD: ${MLFLOW_DB_PASSWORD:?set it in docker/.env}
      PREFECT_DB_PASSWORD: ${PREFECT_DB_PASSWORD:?set it in docker/.env}
      PGDATA: /var/lib/postgresql/data
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
    networks: [database]
    healthcheck:
      <<: *health
      # Over TCP, which stays closed until the databases have been made.
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, postgres]

  # MLflow refuses a database of an older release. So every start copies it, and then migrates it.
  # A copy is named by its schema's revision, so the last one from before an upgrade stays.
  mlflow-backup:
    image: postgres:17
    command:
      - /bin/sh
      - -ec
      - |
        database=postgresql://mlflow@postgres:5432/mlflow
        exists=$$(psql -Atc "select to_regclass('alembic_version')" $$database)
        [ -n "$$exists" ] || exit 0
        revision=$$(psql -Atc "select version_num from alembic_version" $$database)
        pg_dump --format=custom --file=/backups/partial $$database
        /bin/mv /backups/partial "/backups/mlflow-$$revision.dump"
    environment:
      PGPASSWORD: ${MLFLOW_DB_PASSWORD:?set it in docker/.env}
    volumes: [backups:/backups]
    networks: [database]
    depends_on:
      postgres: {condition: service_healthy}

  mlflow-migrate:
    <<: *service
    restart: "no"
    command: [mlflow, db, upgrade, "postgresql+psycopg://mlflow@postgres:5432/mlflow"]
    environment:
      <<: *no-telemetry
      PGPASSWORD: ${MLFLOW_DB_PASSWORD:?set it in docker/.env}
    networks: [database]
    depends_on:
      mlflow-backup: {condition: service_completed_successfully}

  mlflow:
    <<: *service
    # For all the services that share the image.
    build:
      context: ..
      dockerfile: docker/Dockerfile
    command:
      - mlflow
      - server
      - --host=0.0.0.0
      - --port=5000
      - --workers=1
      - --backend-store-uri=postgresql+psycopg://mlflow@postgres:5432/mlflow
      - --artifacts-destination=/var/lib/mlflow
      # Any other Host header gets 403. This list replaces MLflow's own.
      - --allowed-hosts=mlflow:5000,127.0.0.1:${FEWSHIFT_MLFLOW_PORT:-5000},localhost:${FEWSHIFT_MLFLOW_PORT:-5000}${FEWSHIFT_MLFLOW_HOST:+,${FEWSHIFT_MLFLOW_HOST}}
      - --cors-allowed-origins=${FEWSHIFT_MLFLOW_UI_URL:-http://127.0.0.1:${FEWSHIFT_MLFLOW_PORT:-5000}}
    environment:
      <<: *no-telemetry
      PGPASSWORD: ${MLFLOW_DB_PASSWORD:?set it in docker/.env}
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
    volumes: [artifacts:/var/lib/mlflow]
    ports: ["127.0.0.1:${FEWSHIFT_MLFLOW_PORT:-5000}:5000"]
    networks: [default, database]
    depends_on:
      postgres: {condition: service_healthy}
      mlflow-migrate: {condition: service_completed_successfully}
    healthcheck:
      <<: *health
      # /health says 200 even while the API refuses the other services. So query the database,
      # under the name that they use.
      test: [CMD, python, -c, *get, "http://mlflow:5000/api/2.0/mlflow/experiments/get?experiment_id=0"]

  prefect:
    <<: *service
    command: [prefect, server, start, --host=0.0.0.0, --port=4200]
    environment:
      <<: *no-telemetry
      PGPASSWORD: ${PREFECT_DB_PASSWORD:?set it in docker/.env}
      PREFECT_HOME: /var/lib/prefect
      PREFECT_API_URL: http://127.0.0.1:4200/api
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://prefect@postgres:5432/prefect
      # A run uses every core, and Prefect's own limits are too short for a busy machine.
      PREFECT_SERVER_DATABASE_CONNECTION_TIMEOUT: "30"
      PREFECT_SERVER_DATABASE_TIMEOUT: "60"
      # In memory, a restart would forget the lease of a killed run and leave its job blocked.
      PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE: prefect.server.concurrency.lease_storage.filesystem
      PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS: "10"
      PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE: "100"
      PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_READ_BATCH_SIZE: "100"
      # Not below 1: Prefect rounds it down, and with 0 the server spins on a whole core.
      PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL: "1"
      PREFECT_SERVER_UI_API_URL: ${FEWSHIFT_PREFECT_UI_URL:-http://127.0.0.1:${FEWSHIFT_PREFECT_PORT:-4200}}/api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /var/lib/prefect/ui
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
      # By default any web page that is open in a browser on this machine could call the API.
      PREFECT_SERVER_CORS_ALLOWED_ORIGINS: ${FEWSHIFT_PREFECT_UI_URL:-http://127.0.0.1:${FEWSHIFT_PREFECT_PORT:-4200}},http://localhost:${FEWSHIFT_PREFECT_PORT:-4200}
    volumes: [prefect:/var/lib/prefect]
    ports: ["127.0.0.1:${FEWSHIFT_PREFECT_PORT:-4200}:4200"]
    networks: [default, database]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      <<: *health
      # Unlike /api/health, this asks the database.
      test: [CMD, python, -c, *get, "http://prefect:4200/api/ready"]

  worker:
    <<: [*service, *jobs]
    command:
      - prefect
      - worker
      - start
      - --pool=${FEWSHIFT_WORK_POOL:-fewshift}
      - --type=process
      - --install-policy=never
      - --with-healthcheck
    environment:
      <<: *no-telemetry
      FEWSHIFT_WORKSPACE: /workspace
      FEWSHIFT_MLFLOW_UI_URL: ${FEWSHIFT_MLFLOW_UI_URL:-http://127.0.0.1:${FEWSHIFT_MLFLOW_PORT:-5000}}
      MLFLOW_TRACKING_URI: http://mlflow:5000
      NUMBA_CACHE_DIR: /workspace/.fewshift/numba
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_UI_URL: ${FEWSHIFT_PREFECT_UI_URL:-http://127.0.0.1:${FEWSHIFT_PREFECT_PORT:-4200}}
      PREFECT_WORKER_QUERY_SECONDS: "5"
      PREFECT_WORKER_WEBSERVER_HOST: 127.0.0.1
      PREFECT_WORKER_WEBSERVER_PORT: "8080"
    depends_on:
      mlflow: {condition: service_healthy}
      prefect: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, python, -c, *get, "http://127.0.0.1:8080/health"]

  model:
    <<: [*service, *jobs]
    # It only reads, for a model's events.
    volumes: [*data]
    command: [fewshift, serve, "${FEWSHIFT_MODEL:?set it in docker/.env}", --host=0.0.0.0, --port=5001, --wait]
    environment:
      <<: *no-telemetry
      MLFLOW_TRACKING_URI: http://mlflow:5000
    ports: ["127.0.0.1:${FEWSHIFT_MODEL_PORT:-5001}:5001"]
    depends_on:
      mlflow: {condition: service_healthy}
    healthcheck:
      <<: *health
      # Unhealthy until there is a champion.
      test: [CMD, python, -c, *get, "http://model:5001/health"]

  # Whoever reaches a Dask scheduler can run code on its workers, so it has no published port.
  dask-scheduler:
    <<: *service
    profiles: [dask]
    command: [dask, scheduler, --host=0.0.0.0, --port=8786, --no-dashboard, "--dashboard-address=127.0.0.1:8787"]
    environment: *no-telemetry
    healthcheck:
      <<: *health
      test: [CMD, python, -c, *get, "http://127.0.0.1:8787/health"]

  dask-worker:
    <<: [*service, *jobs]
    profiles: [dask]
    command:
      - dask
      - worker
      - tcp://dask-scheduler:8786
      - --host=0.0.0.0
      - --nthreads=1
      - --memory-limit=0
      - --no-dashboard
      - --dashboard-address=127.0.0.1:8790
    environment: *no-telemetry
    deploy:
      replicas: ${FEWSHIFT_DASK_WORKERS:-2}
    depends_on:
      dask-scheduler: {condition: service_healthy}
    healthcheck:
      <<: *health
      test: [CMD, python, -c, *get, "http://127.0.0.1:8790/health"]

networks:
  database:
    internal: true

volumes:
  postgres:
  artifacts:
  backups:
  prefect:
  workspace:
