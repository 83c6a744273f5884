# Not run: this file and the Dockerfile have never met a Docker engine. The file is checked against the Compose schema.
#
#     export PGPASSWORD=...
#     docker compose -f deploy/compose.yaml up --build
#     docker compose -f deploy/compose.yaml run --rm worker run team.yaml "Count the primes"
#
# Temporal is its development server here. It has no login, so no port is published.
name: chargehand

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: chargehand
      POSTGRES_PASSWORD: ${PGPASSWORD:?Set PGPASSWORD to a password for the store}
    volumes: [store:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, chargehand]
      interval: 2s
      retries: 30
    restart: unless-stopped

  # It needs no volume, since the store has all that a run needs to go on.
  temporal:
    image: temporalio/temporal:latest
    command: [server, start-dev, --headless, --ip, 0.0.0.0]
    healthcheck:
      test: [CMD, temporal, operator, namespace, describe, --namespace, default]
      interval: 2s
      retries: 30
    restart: unless-stopped

  worker:
    build: {context: .., dockerfile: deploy/Dockerfile}
    environment:
      CHARGEHAND_ENGINE: temporal://temporal:7233/default
      CHARGEHAND_STORE: postgresql://chargehand@postgres/chargehand
      PGPASSWORD: ${PGPASSWORD:?Set PGPASSWORD to a password for the store}
    depends_on:
      postgres: {condition: service_healthy}
      temporal: {condition: service_healthy}
    deploy: {replicas: 2}
    init: true
    # Long enough for a call at its default deadline to end.
    stop_grace_period: 11m
    restart: unless-stopped

volumes:
  store:
