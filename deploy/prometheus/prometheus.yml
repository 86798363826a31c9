# Scrapes the exporters of every node, and the control plane. See docs/monitoring.md. Dev mode runs
# this file too.
#
# Tenants have root on their nodes, so nothing that a target answers is trusted.

global:
  evaluation_interval: 15s

rule_files: [rules.yml]

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: nodes
    scrape_interval: 15s
    scrape_timeout: 10s

    http_sd_configs:
      # baremetal-manager's `discovery.listen`.
      - url: https://baremetal-manager:8031/targets
        refresh_interval: 15s
        # From `gpuaas pki issue client/prometheus`, and renewed by `gpuaas pki keep`.
        tls_config:
          ca_file: /etc/prometheus/pki/ca.pem
          cert_file: /etc/prometheus/pki/prometheus.pem
          key_file: /etc/prometheus/pki/prometheus.key
          server_name: baremetal-manager.gpuaas.internal

    # A node cannot speak for another machine or another time, or send Prometheus elsewhere.
    honor_labels: false
    honor_timestamps: false
    follow_redirects: false

    # Past any of these the whole scrape fails. All but the first count what is kept below.
    body_size_limit: 4MB
    sample_limit: 2000
    label_value_length_limit: 128

    metric_relabel_configs:
      # Of the CPUs' eight modes only `idle` is kept, since the rest is its complement.
      - action: keep
        source_labels: [exporter, __name__, mode]
        regex: "dcgm;DCGM_FI_DEV_(GPU_UTIL|FB_USED|FB_FREE|GPU_TEMP|POWER_USAGE|XID_ERRORS);\
          |dcgm;DCGM_FI_DEV_(ECC_[SD]BE_VOL_TOTAL|ROW_REMAP_FAILURE);\
          |dcgm;DCGM_FI_DEV_NVLINK_(CRC_FLIT|RECOVERY)_ERROR_COUNT_TOTAL;\
          |dcgm;DCGM_FI_PROF_GR_ENGINE_ACTIVE;\
          |node;node_cpu_seconds_total;idle\
          |node;node_infiniband_(link_downed|symbol_error|port_errors_received)_total;\
          |node;node_(memory_Mem(Available|Total)_bytes|boot_time_seconds);"
      # Alerts are told apart by it, so a node may not invent any number of GPUs.
      - action: keep
        source_labels: [gpu]
        regex: "|1?[0-9]"
      # Other labels, such as a pod's or the driver's version, would start a new series at each change.
      - action: labelkeep
        regex: "__name__|job|instance|machine_id|node_id|tenant_id|project_id|role|exporter\
          |gpu|UUID|GPU_I_ID|modelName|cpu|mode|device|port"

  # Every replica's `mesh.admin_listen`. alert-relay believes a `tenant_id` only under this job's name.
  - job_name: gpuaas
    scrape_interval: 15s
    static_configs:
      - { targets: ["edge:7100"], labels: { service: edge } }
      - { targets: ["orbiter-auth:7101"], labels: { service: orbiter-auth } }
      - { targets: ["baremetal-manager:7102"], labels: { service: baremetal-manager } }
      - { targets: ["network-manager:7103"], labels: { service: network-manager } }
      - { targets: ["storage-plugin:7104"], labels: { service: storage-plugin } }
      - { targets: ["orbiter-metering:7105"], labels: { service: orbiter-metering } }
      - { targets: ["alert-relay:7106"], labels: { service: alert-relay } }
      - { targets: ["site-manager:7107"], labels: { service: site-manager } }
      - { targets: ["compass-orchestrator:7108"], labels: { service: compass-orchestrator } }
