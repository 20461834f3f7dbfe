# Gives the indexing worker this host's NVIDIA GPUs, and every service PyTorch. In ../compose:
#   docker compose -f compose.yaml -f ../gpu/compose.yaml up --build
services:
  buckets:
    build:
      args: {EXTRAS: "dicom,features,models,openslide,viewer"}

  index-worker:
    environment: &hub
      HF_TOKEN: ${HF_TOKEN:-}
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

  index:
    environment: *hub

  viewer:
    environment: *hub
