# Waybill on PostgreSQL. Set the three secrets in the environment, or in a .env file beside this one.
name: waybill

services:
  gateway:
    build: ..
    command: [serve, --workers, "2"]
    environment:
      WAYBILL_DATABASE: postgresql://waybill:${POSTGRES_PASSWORD:?set it to the output of openssl rand -hex 32}@database/waybill
      WAYBILL_SECRET_KEY: ${WAYBILL_SECRET_KEY:?set it to the output of openssl rand -hex 32}
      WAYBILL_ADMIN_KEY: ${WAYBILL_ADMIN_KEY:?set it to the output of openssl rand -hex 32}
      WAYBILL_PUBLIC_URL: ${WAYBILL_PUBLIC_URL:-http://127.0.0.1:8700}
    ports: ["127.0.0.1:8700:8700"]
    depends_on:
      database: { condition: service_healthy }
    stop_grace_period: 15s
    restart: unless-stopped

  database:
    image: postgres:17
    environment:
      POSTGRES_USER: waybill
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["database:/var/lib/postgresql/data"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, waybill]
      interval: 2s
      retries: 30
    restart: unless-stopped

volumes:
  database:
