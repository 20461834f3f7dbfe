# One image for the scheduler, the workers, the viewer and every command. From the project's root:
#   docker build -f deploy/Dockerfile -t wsidask .
FROM python:3.14-slim

ARG EXTRAS=dicom,features,openslide,viewer
COPY pyproject.toml README.md LICENSE /src/
COPY wsidask /src/wsidask
RUN pip install --no-cache-dir "/src[$EXTRAS]" \
    && rm -r /src \
    && useradd --uid 10001 --home-dir /cache --create-home wsidask \
    && install -d -o wsidask /data
COPY deploy/dask.yaml /etc/dask/dask.yaml

ENV HOME=/cache NUMBA_CACHE_DIR=/cache/numba OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
USER 10001
WORKDIR /cache
CMD ["wsidask", "--help"]
