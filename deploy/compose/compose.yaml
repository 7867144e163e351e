# Three shards behind a gateway on 127.0.0.1:7400.
#
#   docker compose up --build                            serves a generated table, "items"
#   REPOSITORY=/path/to/repo docker compose up --build   serves what `rowcall publish` wrote there
name: rowcall

x-container: &container
  image: rowcall
  pull_policy: never
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-server: &server
  <<: *container
  restart: unless-stopped
  depends_on:
    sample:
      condition: service_completed_successfully
  environment:
    # A service's name stands for all its replicas.
    ROWCALL_PEERS: shard-0:7400,shard-1:7400,shard-2:7400
    ROWCALL_METRICS_LISTEN: 0.0.0.0:7401

x-shard: &shard
  <<: *server
  volumes: ["${REPOSITORY:-sample}:/data:ro"]

services:
  # Builds the image and fills the volume "sample". It never touches REPOSITORY.
  sample:
    <<: *container
    build: ../..
    volumes: ["sample:/data"]
    entrypoint: [sh, -ec]
    command:
      - |
        [ -e /data/default/1 ] && exit
        rowcall create /tmp/items.npy --rows 100000 --dim 64
        rowcall publish /data --check --table items=/tmp/items.npy
    healthcheck:
      disable: true

  shard-0:
    <<: *shard
    command: [--repository=/data, --shard=0/3]
  shard-1:
    <<: *shard
    command: [--repository=/data, --shard=1/3]
  shard-2:
    <<: *shard
    command: [--repository=/data, --shard=2/3]

  gateway:
    <<: *server
    ports: ["127.0.0.1:7400:7400"]

volumes:
  sample:
