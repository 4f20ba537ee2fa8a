# Build from the repository's root: docker build -f docker/Dockerfile .
FROM postgis/postgis:18-3.6

RUN apt-get update \
    && apt-get install -y --no-install-recommends "postgresql-plpython3-$PG_MAJOR" python3-venv \
    && rm -rf /var/lib/apt/lists/*

ENV PGDBSCAN_PREFIX=/opt/pgdbscan
COPY . /usr/src/pgdbscan
RUN /usr/src/pgdbscan/docker/build.sh "/usr/share/postgresql/$PG_MAJOR/extension"
COPY docker/initdb.sh /docker-entrypoint-initdb.d/20_pgdbscan.sh
