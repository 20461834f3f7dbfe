# A whole installation on one host. Run setup.sh first; docs/deploy.md has the steps.
name: wsidask

x-wsidask: &wsidask
  image: wsidask
  pull_policy: never
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  environment: &credentials
    AWS_ENDPOINT_URL: http://s3:9000
    AWS_ACCESS_KEY_ID: ${S3_USER:?run setup.sh first}
    AWS_SECRET_ACCESS_KEY: ${S3_PASSWORD:?run setup.sh first}
  secrets:
    - {source: authority, target: /tls/ca.crt}
    - {source: certificate, target: /tls/tls.crt}
    - {source: key, target: /tls/tls.key}

services:
  s3:
    image: ${S3_IMAGE:-chrislusf/seaweedfs:4.18}
    restart: unless-stopped
    entrypoint: [weed]
    # Only the S3 gateway asks for a password, so SeaweedFS's other parts stay on the container's loopback.
    command: >-
      server -dir=/data -ip=127.0.0.1 -master.volumeSizeLimitMB=1024 -volume.max=0
      -master.port=9333 -master.port.grpc=19333 -volume.port=8080 -volume.port.grpc=18080
      -filer.port=8888 -filer.port.grpc=18888
      -s3 -s3.ip.bind=0.0.0.0 -s3.port=9000 -s3.port.grpc=19000 -s3.port.iceberg=0
    environment:
      AWS_ACCESS_KEY_ID: ${S3_USER:?run setup.sh first}
      AWS_SECRET_ACCESS_KEY: ${S3_PASSWORD:?run setup.sh first}
    ports: ["127.0.0.1:9000:9000"]
    volumes: ["buckets:/data"]

  buckets:
    <<: *wsidask
    build: {context: ../.., dockerfile: deploy/Dockerfile}
    restart: on-failure
    secrets: []
    depends_on: [s3]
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
    volumes: ["reviews:/data"]
    command: wsidask serve s3://search/archive.zarr --scheduler tls://127.0.0.1:8786 --port 8765 --state /data/viewer

secrets:
  authority: {file: tls/ca.crt}
  certificate: {file: tls/tls.crt}
  key: {file: tls/tls.key}

volumes:
  buckets:
  reviews:
