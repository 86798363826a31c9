# See docs/install.md. values.example.yaml has what a site must add to these.

image:
  # Built from deploy/container. None is published.
  repository: ""
  # Defaults to the chart's appVersion. A digest wins over it.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Each service needs a Secret, named RELEASE-SERVICE unless `secret` names another. It holds
# `database-url` and `sealing-key`; the edge's holds `redis-url`, and the console's `sealing-key`.
#
#   settings      Its TOML file, as docs/configuration.md describes it. `$SECRETS/KEY` is the path of
#                 a key of its Secret, as in `api_key: { from_file: $SECRETS/maas-api-key }`.
#   egress        NetworkPolicy rules for what it reaches besides peers and its store. Add `to` to
#                 narrow one to your devices.
#
# Each also takes `replicas`, `resources`, and `volumes` and `volumeMounts`, which its hook and a restore get too.
services:
  edge:
    settings: {}
    egress: []
  orbiter-auth:
    settings: {}
    # Identity providers, Keycloak and S3.
    egress: [{ ports: [{ port: 443 }] }]
  baremetal-manager:
    settings: {}
    # MAAS and the BMCs.
    egress: [{ ports: [{ port: 443 }, { port: 5443 }] }]
    resources:
      requests: { cpu: 500m, memory: 512Mi }
      limits: { cpu: "4", memory: 2Gi }
  network-manager:
    settings: {}
    # NDFC, UFM and PAN-OS, and UFM's telemetry.
    egress: [{ ports: [{ port: 443 }, { port: 9001 }] }]
  storage-plugin:
    settings: {}
    # Lustre's servers and the NFS gateways.
    egress: [{ ports: [{ port: 22 }] }]
  orbiter-metering:
    settings: {}
    # Prometheus, or VictoriaMetrics' vmselect or vmauth.
    egress: [{ ports: [{ port: 9090 }, { port: 8481 }, { port: 8427 }] }]
  alert-relay:
    settings: {}
    # The portal, subscribers and mail.
    egress: [{ ports: [{ port: 443 }, { port: 465 }, { port: 587 }] }]
  site-manager:
    settings: {}
    # Vault or a credentials manager, if one is set.
    egress: []
  compass-orchestrator:
    settings: {}
    # S3.
    egress: [{ ports: [{ port: 443 }] }]
  # It runs if `listeners.console` is enabled.
  console:
    settings: {}
    # The identity provider.
    egress: [{ ports: [{ port: 443 }] }]

# For every service that sets none of its own.
replicas: 2
resources:
  requests: { cpu: 100m, memory: 128Mi }
  limits: { cpu: "2", memory: 512Mi }
log: info

# The ports for callers outside the mesh. Each ends TLS itself, so nothing may end it on the way.
#
#   host, port    Where callers reach it. They go into certificates, tokens and nodes.
#   expose        LoadBalancer, ClusterIP, or Ingress, which is always on port 443.
#   from          NetworkPolicy peers that may connect. Empty means anyone.
#   annotations   Of its Service.
#   tlsSecret     A Secret with `tls.crt` and `tls.key`, in place of a certificate of the internal CA.
listeners:
  # The portal's: a client certificate and a token.
  api: { enabled: true, host: "", port: 443, expose: LoadBalancer }
  # The same API with a token alone. It shows the certificate of `api`.
  tokens: { enabled: false, host: "", port: 443, expose: LoadBalancer }
  # The app ingress. It needs `tlsSecret`, and a `host` such as "*.apps.example.net".
  apps: { enabled: false, host: "", port: 443, expose: LoadBalancer }
  # Nodes' agents, from the management VLAN.
  agents: { enabled: true, host: "", port: 8030, expose: LoadBalancer }
  # Clusters' agents, from tenants' networks.
  clusters: { enabled: true, host: "", port: 8040, expose: LoadBalancer }
  # Remote sites, and `gpuaas pki keep`.
  sites: { enabled: true, host: "", port: 8100, expose: LoadBalancer }
  # Prometheus asks here what to scrape.
  discovery: { enabled: true, port: 8031, expose: ClusterIP }
  # Alertmanager, Prometheus or vmalert sends alerts here.
  alerts: { enabled: true, port: 8032, expose: ClusterIP }
  # It needs `tlsSecret`, and the listener `tokens`.
  console: { enabled: false, host: "", port: 443, expose: LoadBalancer }

# For listeners with `expose: Ingress`. The controller must pass TLS through.
ingress:
  className: ""
  annotations:
    nginx.ingress.kubernetes.io/ssl-passthrough: "true"

stores:
  # A ConfigMap whose `ca.pem` vouches for the stores. URLs name it as /etc/gpuaas/stores/ca.pem.
  caConfigMap: ""
  # Without Redis, each edge applies the whole rate limit alone.
  redis: true

pki:
  # internal: a Job makes the CA and the certificates, and a CronJob replaces those that are half spent.
  # cert-manager: `issuerRef` signs them, and site-manager's intermediate too.
  provider: internal
  schedule: "17 * * * *"
  # Whether site-manager gets the root's key, and so rotates the CA by itself.
  onlineRoot: true
  # Its Secrets must have `ca.crt`, as those of a CA issuer do.
  issuerRef: {}
  # Outside clients that get a Secret RELEASE-NAME-tls, beside the portal.
  clients: [prometheus, alertmanager]

# Where sites are kept: `database`, or `kubernetes` for Site objects in this namespace.
siteStore: database

sentry:
  # A Secret with the key `dsn`.
  secret: ""

# Its Secret, RELEASE-backup unless `secret` names another, holds `key` and what `settings` name.
backup:
  enabled: true
  schedule: "0 */6 * * *"
  # backup.toml, as docs/backup.md describes it. The chart adds the key, the databases and the CA.
  settings: {}
  # S3.
  egress: [{ ports: [{ port: 443 }] }]

restore:
  # Adds an idle pod in which to run `gpuaas restore`, and stops the CronJobs and the hooks.
  enabled: false
  resources:
    requests: { cpu: 500m, memory: 512Mi }
    limits: { cpu: "4", memory: 4Gi }

scheduling:
  # Replicas never share a node. `required` also keeps zones even, and needs every node to have one.
  zones: preferred
  # No pod runs on a node that has one of these labels.
  gpuNodeLabels:
    - nvidia.com/gpu.present
    - feature.node.kubernetes.io/pci-10de.present
  nodeSelector: {}
  tolerations: []
  priorityClassName: ""

# How long a stopping pod serves on, so that load balancers drop it first.
drainSeconds: 15

# Lists of NetworkPolicy rules. Add `to` to narrow one to your servers.
networkPolicy:
  enabled: true
  dns:
    - to: [{ namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: kube-system } } }]
      ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
  postgres: [{ ports: [{ port: 5432 }] }]
  mongodb: [{ ports: [{ port: 27017 }] }]
  redis: [{ ports: [{ port: 6379 }] }]
  kubernetesApi: [{ ports: [{ port: 443 }, { port: 6443 }] }]
  # Sentry, syslog and the collector of traces, for every service.
  telemetry: []
  # The peers that may read /metrics, which has no login and names tenants.
  scrapers:
    - namespaceSelector: { matchLabels: { kubernetes.io/metadata.name: monitoring } }

monitoring:
  # A ServiceMonitor and a PrometheusRule, which need the Prometheus Operator's definitions.
  enabled: true
  # Those that your Prometheus selects them by.
  labels: {}
  interval: 15s
