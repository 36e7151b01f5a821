# PostgreSQL, a migration step, and two replicas behind nginx. See docs/how-to/run-in-containers.md.
name: ctpsrl

x-unprivileged: &unprivileged
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-ctpsrl: &ctpsrl
  <<: *unprivileged
  build:
    context: .
    args: [BASE_IMAGE]

x-database: &database
  CTPSRL_DATABASE_URL: postgresql://ctpsrl@postgres:5432/ctpsrl
  # Apart from the URL, so that no character in it needs escaping.
  PGPASSWORD: &password ${POSTGRES_PASSWORD:?set it in .env, as docs/how-to/run-in-containers.md shows}

x-replica: &replica
  <<: *ctpsrl
  read_only: true
  # For uploads and exports, which may be too large for memory.
  volumes: [/tmp]
  environment:
    <<: *database
    CTPSRL_ADMIN_KEY: &key ${CTPSRL_ADMIN_KEY:?set it in .env, as docs/how-to/run-in-containers.md shows}
  depends_on:
    migrate: {condition: service_completed_successfully}
  restart: unless-stopped
  # The service drains for up to 25 s.
  stop_grace_period: 30s

services:
  postgres:
    image: docker.io/library/postgres:17
    environment:
      POSTGRES_USER: ctpsrl
      POSTGRES_PASSWORD: *password
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP: while it sets itself up, the image answers on its Unix socket only.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, ctpsrl]
      interval: 2s
      retries: 60
    restart: unless-stopped

  migrate:
    <<: *ctpsrl
    command: [migrate]
    environment: *database
    depends_on:
      postgres: {condition: service_healthy}

  replica-1: *replica
  replica-2: *replica

  proxy:
    <<: *unprivileged
    image: docker.io/library/nginx:stable-alpine
    user: nginx
    entrypoint: [nginx, -p, /tmp, -e, stderr, -c, /etc/nginx/nginx.conf]
    volumes: ["./deploy/nginx.conf:/etc/nginx/nginx.conf:ro"]
    ports: ["${PROXY_HOST:-127.0.0.1}:${PROXY_PORT:-8000}:8080"]
    depends_on:
      replica-1: {condition: service_healthy}
      replica-2: {condition: service_healthy}
    restart: unless-stopped

  simulator:
    <<: *ctpsrl
    build:
      context: .
      args: [BASE_IMAGE, LEAVE_OUT=]
    profiles: [simulator]
    command: [simulate, riverswim, --url, "http://proxy:8080"]
    environment:
      CTPSRL_API_KEY: *key
    healthcheck: {disable: true}
    depends_on: [proxy]

volumes:
  database:
