apiVersion: v1
kind: ConfigMap
metadata:
  name: wsidask
data:
  SLIDES: s3://slides
  STORE: s3://search/archive.zarr
  # This replaces the address that the operator gives to workers, which has no TLS.
  SCHEDULER: tls://wsidask-scheduler:8786
