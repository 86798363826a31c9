# A whole site. Leave out the section of a device that yours lacks.

image:
  repository: registry.example.com/gpuaas/gpuaas

stores:
  caConfigMap: stores-ca

scheduling:
  zones: required

listeners:
  api: { host: api.example.com }
  tokens: { enabled: true, host: tokens.example.com, expose: Ingress }
  apps: { enabled: true, host: "*.apps.example.net", tlsSecret: apps-tls }
  agents:
    host: agents.example.com
    from: [{ ipBlock: { cidr: 10.249.0.0/16 } }]
  clusters: { host: clusters.example.com }
  sites: { host: sites.example.com }
  console: { enabled: true, host: console.example.com, expose: Ingress, tlsSecret: console-tls }

services:
  edge:
    settings:
      ingress: { login_url: https://portal.example.com/app-login }

  orbiter-auth:
    settings:
      identity: { base_url: https://login.example.com }
      audit:
        export:
          url: https://s3.example.com
          bucket: audit
          access_key_id: audit
          secret_access_key: { from_file: $SECRETS/s3-secret-key }

  baremetal-manager:
    settings:
      maas:
        url: https://maas.example.com:5443/MAAS
        api_key: { from_file: $SECRETS/maas-api-key }
      redfish:
        username: reader
        password: { from_file: $SECRETS/redfish-password }
      discovery: { subnet: 10.249.0.0/16 }

  network-manager:
    settings:
      ndfc:
        url: https://ndfc.example.com
        fabric: gpu
        username: gpuaas
        password: { from_file: $SECRETS/ndfc-password }
      ufm:
        url: https://ufm.example.com
        token: { from_file: $SECRETS/ufm-token }
      panos:
        url: https://firewall.example.com
        username: gpuaas
        api_key: { from_file: $SECRETS/panos-api-key }
        fabric_interface: ethernet1/1
        portal_interface: ethernet1/2
        switch_ports: [{ switch: FDO2301, name: Ethernet1/48 }]
      pools: { subnets: 10.128.0.0/10 }

  storage-plugin:
    settings:
      lustre:
        private_key_file: $SECRETS/lustre.key
        source: 10.251.255.1@o2ib:/lustre
        mgs:
          address: mgs.example.com:22
          host_key: { from_file: $SECRETS/mgs-host-key }

  orbiter-metering:
    settings:
      billing: { issuer: Example Cloud }
      prometheus: { url: "https://vmselect.example.com:8481/select/0/prometheus" }

  alert-relay:
    settings:
      portal:
        base_url: https://portal.example.com
        token: { from_file: $SECRETS/portal-token }
        webhook_secret: { from_file: $SECRETS/webhook-secret }
        # Without it, the portal's certificate must be from the internal CA.
        ca_file: /etc/ssl/certs/ca-certificates.crt
      smtp: { host: mail.example.com, port: 587, from: gpu@example.com }

  compass-orchestrator:
    settings:
      software:
        registry: registry.example.com
        packages: https://mirror.example.com/kubernetes
      subnets: { reserved: [10.249.0.0/16, 10.251.0.0/16] }
      snapshots:
        s3:
          url: https://s3.example.com
          bucket: snapshots
          access_key_id: snapshots
          secret_access_key: { from_file: $SECRETS/s3-secret-key }

  console:
    settings:
      login: { base_url: https://login.example.com }
      embedders: [https://portal.example.com]

backup:
  settings:
    keep_months: 12
    bucket:
      url: https://s3.example.com
      bucket: backups
      access_key_id: backups
      secret_access_key: { from_file: $SECRETS/s3-secret-key }
