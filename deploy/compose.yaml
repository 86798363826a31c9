# One host. Run deploy/prepare first, and see docs/one-host.md.
#
# Every container shares the host's network, so the settings are those that systemd runs with, the
# mesh and the stores stay on loopback, and listeners see their callers' own addresses.

name: gpuaas

x-service: &service
  image: ${GPUAAS_IMAGE:-gpuaas:0.1.0}
  # It is built from deploy/container. A registry's image of that name is someone else's.
  pull_policy: never
  network_mode: host
  read_only: true
  cap_drop: [ALL]
  security_opt: [no-new-privileges]
  restart: unless-stopped
  stop_grace_period: 20s
  mem_limit: 2g
  # Each agent holds a connection.
  ulimits: { nofile: 16384 }

services:
  edge:
    <<: *service
    command: serve edge --config /etc/gpuaas/config/edge.toml
    volumes:
      - /etc/gpuaas/config:/etc/gpuaas/config:ro
      - /etc/gpuaas/secrets/edge:/etc/gpuaas/secrets/edge:ro
      - /var/lib/gpuaas/edge:/var/lib/gpuaas/edge

  orbiter-auth:
    <<: *service
    command: serve orbiter-auth --config /etc/gpuaas/config/orbiter-auth.toml
    volumes:
      - /etc/gpuaas/config:/etc/gpuaas/config:ro
      - /etc/gpuaas/secrets/orbiter-auth:/etc/gpuaas/secrets/orbiter-auth:ro
      - /var/lib/gpuaas/orbiter-auth:/var/lib/gpuaas/orbiter-auth

  baremetal-manager:
    <<: *service
    command: serve baremetal-manager --config /etc/gpuaas/config/baremetal-manager.toml
    volumes:
      - /etc/gpuaas/config:/etc/gpuaas/config:ro
      - /etc/gpuaas/secrets/baremetal-manager:/etc/gpuaas/secrets/baremetal-manager:ro
      - /var/lib/gpuaas/baremetal-manager:/var/lib/gpuaas/baremetal-manager

  network-manager:
    <<: *service
    command: serve network-manager --config /etc/gpuaas/config/network-manager.toml
    volumes:
      - /etc/gpuaas/config:/etc/gpuaas/config:ro
      - /etc/gpuaas/secrets/network-manager:/etc/gpuaas/secrets/network-manager:ro
      - /var/lib/gpuaas/network-manager:/var/lib/gpuaas/network-manager

  storage-plugin:
    <<: *service
    command: serve storage-plugin --config /etc/gpuaas/config/storage-plugin.toml
    volumes:
      - /etc/gpuaas/config:/etc/gpuaas/config:ro
      - /etc/gpuaas/secrets/storage-plugin:/etc/gpuaas/secrets/storage-plugin:ro
      - /var/lib/gpuaas/storage-plugin:/var/lib/gpuaas/storage-plugin

  orbiter-metering:
    <<: *service
    command: serve orbiter-metering --config /etc/gpuaas/config/orbiter-metering.toml
    volumes:
      - /etc/gpuaas/config:/etc/gpuaas/config:ro
      - /etc/gpuaas/secrets/orbiter-metering:/etc/gpuaas/secrets/orbiter-metering:ro
      - /var/lib/gpuaas/orbiter-metering:/var/lib/gpuaas/orbiter-metering

  alert-relay:
    <<: *service
    command: serve alert-relay --config /etc/gpuaas/config/alert-relay.toml
    volumes:
      - /etc/gpuaas/config:/etc/gpuaas/config:ro
      - /etc/gpuaas/secrets/alert-relay:/etc/gpuaas/secrets/alert-relay:ro
      - /var/lib/gpuaas/alert-relay:/var/lib/gpuaas/alert-relay

  site-manager:
    <<: *service
    command: serve site-manager --config /etc/gpuaas/config/site-manager.toml
    volumes:
      - /etc/gpuaas/config:/etc/gpuaas/config:ro
      - /etc/gpuaas/secrets/site-manager:/etc/gpuaas/secrets/site-manager:ro
      - /var/lib/gpuaas/site-manager:/var/lib/gpuaas/site-manager

  compass-orchestrator:
    <<: *service
    command: serve compass-orchestrator --config /etc/gpuaas/config/compass-orchestrator.toml
    volumes:
      - /etc/gpuaas/config:/etc/gpuaas/config:ro
      - /etc/gpuaas/secrets/compass-orchestrator:/etc/gpuaas/secrets/compass-orchestrator:ro
      - /var/lib/gpuaas/compass-orchestrator:/var/lib/gpuaas/compass-orchestrator

  console:
    <<: *service
    profiles: [console]
    command: serve console --config /etc/gpuaas/config/console.toml
    volumes:
      - /etc/gpuaas/config:/etc/gpuaas/config:ro
      - /etc/gpuaas/secrets/console:/etc/gpuaas/secrets/console:ro
      - /etc/gpuaas/secrets/ca/ca.pem:/etc/gpuaas/secrets/ca/ca.pem:ro

  # It gets each database's URL, and no sealing key.
  backup:
    <<: *service
    command: backup --config /etc/gpuaas/config/backup.toml --every 6h
    volumes:
      - /etc/gpuaas/config:/etc/gpuaas/config:ro
      - /etc/gpuaas/secrets/backup:/etc/gpuaas/secrets/backup:ro
      - /etc/gpuaas/secrets/ca:/etc/gpuaas/secrets/ca:ro
      - /etc/gpuaas/secrets/orbiter-auth/database-url:/etc/gpuaas/secrets/orbiter-auth/database-url:ro
      - /etc/gpuaas/secrets/orbiter-metering/database-url:/etc/gpuaas/secrets/orbiter-metering/database-url:ro
      - /etc/gpuaas/secrets/alert-relay/database-url:/etc/gpuaas/secrets/alert-relay/database-url:ro
      - /etc/gpuaas/secrets/site-manager/database-url:/etc/gpuaas/secrets/site-manager/database-url:ro
      - /etc/gpuaas/secrets/baremetal-manager/database-url:/etc/gpuaas/secrets/baremetal-manager/database-url:ro
      - /etc/gpuaas/secrets/network-manager/database-url:/etc/gpuaas/secrets/network-manager/database-url:ro
      - /etc/gpuaas/secrets/storage-plugin/database-url:/etc/gpuaas/secrets/storage-plugin/database-url:ro
      - /etc/gpuaas/secrets/compass-orchestrator/database-url:/etc/gpuaas/secrets/compass-orchestrator/database-url:ro

  # Leave out this profile to use servers of your own.
  postgres:
    profiles: [stores]
    image: postgres:18
    network_mode: host
    restart: unless-stopped
    command: postgres -c listen_addresses=127.0.0.1 -c max_connections=200
    environment:
      POSTGRES_PASSWORD_FILE: /run/secrets/password
      # Otherwise anyone on this host could log in without a password.
      POSTGRES_INITDB_ARGS: --auth-host=scram-sha-256
    volumes:
      - postgres:/var/lib/postgresql
      - /etc/gpuaas/secrets/stores/postgres-password:/run/secrets/password:ro
      - /etc/gpuaas/secrets/stores/postgres.sql:/docker-entrypoint-initdb.d/accounts.sql:ro

  mongodb:
    profiles: [stores]
    image: mongo:8
    network_mode: host
    restart: unless-stopped
    command: >-
      mongod --bind_ip 127.0.0.1 --replSet rs0 --keyFile /run/secrets/keyfile
      --setParameter transactionLifetimeLimitSeconds=15
    environment:
      MONGO_INITDB_ROOT_USERNAME: root
      MONGO_INITDB_ROOT_PASSWORD_FILE: /run/secrets/password
    # Its first run forms the replica set.
    healthcheck:
      interval: 10s
      test:
        - CMD
        - mongosh
        - --quiet
        - --eval
        - |
          db.getSiblingDB("admin").auth("root", fs.readFileSync("/run/secrets/password", "utf8").trim());
          if (!db.hello().setName) rs.initiate({ _id: "rs0", members: [{ _id: 0, host: "127.0.0.1:27017" }] });
    volumes:
      - mongodb:/data/db
      - /etc/gpuaas/secrets/stores/mongodb-password:/run/secrets/password:ro
      - /etc/gpuaas/secrets/stores/mongodb-keyfile:/run/secrets/keyfile:ro
      - /etc/gpuaas/secrets/stores/mongodb.js:/docker-entrypoint-initdb.d/accounts.js:ro

volumes:
  postgres:
  mongodb:
