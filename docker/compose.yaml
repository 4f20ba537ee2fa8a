# POSTGRES_PASSWORD=... docker compose -f docker/compose.yaml up
services:
  postgis:
    build:
      context: ..
      dockerfile: docker/Dockerfile
    platform: linux/amd64 # the only one that postgis/postgis is built for
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD to a password of your own}
    ports:
      - "127.0.0.1:5432:5432"
    volumes:
      - data:/var/lib/postgresql
volumes:
  data:
