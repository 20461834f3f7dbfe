# A whole installation on one host. Run setup.sh first; docs/deploy.md has the steps.
name: wsidask

x-wsidask: &wsidask
  image: wsidask
  pull_policy: never
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  environment: &credentials
    AWS_ENDPOINT_URL: http://minio:9000
    AWS_ACCESS_KEY_ID: ${MINIO_USER:?run setup.sh first}
    AWS_SECRET_ACCESS_KEY: ${MINIO_PASSWORD:?run setup.sh first}
  secrets:
    - {source: authority, target: /tls/ca.crt}
    - {source: certificate, target: /tls/tls.crt}
    - {source: key, target: /tls/tls.key}

services:
  minio:
    image: ${MINIO_IMAGE:-minio/minio:RELEASE.2025-01-20T14-49-07Z}
    restart: unless-stopped
    entrypoint: [minio]
    command: server /data --address 0.0.0.0:9000
    environment:
      MINIO_ROOT_USER: ${MINIO_USER:?run setup.sh first}
      MINIO_ROOT_PASSWORD: ${MINIO_PASSWORD:?run setup.sh first}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
      MINIO_CALLHOME_ENABLE: "off"
    ports: ["127.0.0.1:9000:9000"]
    volumes: ["objects:/data"]

  buckets:
    <<: *wsidask
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    restart: on-failure
    secrets: []
    depends_on: [minio]
    command:
      - python
      - -c
      - |
        import s3fs
        for bucket in ("slides", "search"):
            s3fs.S3FileSystem().makedirs(bucket, exist_ok=True)

  scheduler:
    <<: *wsidask
    environment: {}
    command: dask scheduler --host tls://0.0.0.0:8786 --no-dashboard --dashboard-address 127.0.0.1:0
    ports: ["127.0.0.1:8786:8786"]

  index-worker:
    <<: *wsidask
    depends_on: [buckets, scheduler]
    command: >-
      dask worker tls://scheduler:8786 --no-nanny --no-dashboard --dashboard-address 127.0.0.1:0
      --nthreads ${INDEX_THREADS:-4} --resources index=${INDEX_THREADS:-4} --memory-limit ${INDEX_MEMORY:-8GiB}

  query-worker:
    <<: *wsidask
    depends_on: [buckets, scheduler]
    command: >-
      dask worker tls://scheduler:8786 --no-nanny --no-dashboard --dashboard-address 127.0.0.1:0
      --nthreads ${QUERY_THREADS:-2} --resources query=1 --memory-limit ${QUERY_MEMORY:-8GiB}

  index:
    <<: *wsidask
    profiles: [tools]
    restart: "no"
    depends_on:
      buckets: {condition: service_completed_successfully}
      index-worker: {condition: service_started}
      query-worker: {condition: service_started}
    command: wsidask index s3://slides --store s3://search/archive.zarr --scheduler tls://scheduler:8786

  viewer:
    <<: *wsidask
    profiles: [viewer]
    depends_on: [query-worker]
    # The viewer listens on loopback alone, so it joins the host's network and uses the published ports.
    network_mode: host
    environment:
      <<: *credentials
      AWS_ENDPOINT_URL: http://127.0.0.1:9000
      WSIDASK_TOKEN: ${VIEWER_TOKEN:?run setup.sh first}
    command: wsidask serve s3://search/archive.zarr --scheduler tls://127.0.0.1:8786 --port 8765

secrets:
  authority: {file: tls/ca.crt}
  certificate: {file: tls/tls.crt}
  key: {file: tls/tls.key}

volumes:
  objects:
