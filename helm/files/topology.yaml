# What the templates know about the product.

# `calls` has the services whose RPCs one may call, and those that consume its events. The network
# policies follow from it, and a test holds them against the contract.
services:
  edge:
    port: 7000
    store: redis
    calls:
      - orbiter-auth
      - baremetal-manager
      - network-manager
      - storage-plugin
      - orbiter-metering
      - alert-relay
      - site-manager
      - compass-orchestrator
  orbiter-auth:
    port: 7001
    store: postgres
    calls:
      - orbiter-auth
      - baremetal-manager
      - network-manager
      - storage-plugin
      - orbiter-metering
      - alert-relay
      - site-manager
      - compass-orchestrator
  baremetal-manager:
    port: 7002
    store: mongodb
    calls:
      - orbiter-auth
      - baremetal-manager
      - network-manager
      - storage-plugin
      - orbiter-metering
      - alert-relay
      - site-manager
      - compass-orchestrator
  network-manager:
    port: 7003
    store: mongodb
    calls: [orbiter-auth, orbiter-metering, alert-relay, site-manager]
  storage-plugin:
    port: 7004
    store: mongodb
    calls: [orbiter-auth, baremetal-manager, orbiter-metering, alert-relay, site-manager]
  orbiter-metering:
    port: 7005
    store: postgres
    calls: [orbiter-auth, baremetal-manager, storage-plugin, alert-relay, site-manager, compass-orchestrator]
  alert-relay:
    port: 7006
    store: postgres
    calls: [orbiter-auth, baremetal-manager, site-manager]
  site-manager:
    port: 7007
    store: postgres
    calls: [orbiter-auth, site-manager]
  compass-orchestrator:
    port: 7008
    store: mongodb
    calls:
      - orbiter-auth
      - baremetal-manager
      - network-manager
      - storage-plugin
      - orbiter-metering
      - alert-relay
      - site-manager

# The ports for callers outside the mesh. Whatever host an agent dials, it asks for `serverName`.
listeners:
  api: { service: edge, port: 8443 }
  tokens: { service: edge, port: 8444 }
  apps: { service: edge, port: 8445 }
  agents: { service: baremetal-manager, port: 8030, serverName: baremetal-manager.gpuaas.internal }
  clusters: { service: compass-orchestrator, port: 8040, serverName: compass-orchestrator.gpuaas.internal }
  sites: { service: site-manager, port: 8100 }
  discovery: { service: baremetal-manager, port: 8031 }
  alerts: { service: alert-relay, port: 8032 }
  console: { service: console, port: 8080 }
