# For `promtool test rules`. Each rule sees a series just below its threshold and one just above it,
# and is checked one evaluation before its hold time is over, and when it is.

rule_files: [rules.yml]
evaluation_interval: 15s

tests:
  - name: GpuTemperatureHigh
    interval: 15s
    input_series:
      - { series: 'DCGM_FI_DEV_GPU_TEMP{job="nodes", node_id="below", UUID="below"}', values: 80+0x80 }
      - { series: 'DCGM_FI_DEV_GPU_TEMP{job="nodes", node_id="above", UUID="above"}', values: 81+0x80 }
      - { series: 'DCGM_FI_DEV_GPU_TEMP{job="nodes", node_id="blank", UUID="blank"}', values: 9223372036854775794+0x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="GpuTemperatureHigh", alertstate="firing"})
        eval_time: 4m45s
        exp_samples: []
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="GpuTemperatureHigh", alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - { labels: '{severity="warning", audience="both", node_id="above"}', value: 1 }

  - name: GpuTemperatureCritical
    interval: 15s
    input_series:
      - { series: 'DCGM_FI_DEV_GPU_TEMP{job="nodes", node_id="below", UUID="below"}', values: 90+0x80 }
      - { series: 'DCGM_FI_DEV_GPU_TEMP{job="nodes", node_id="above", UUID="above"}', values: 91+0x80 }
      - { series: 'DCGM_FI_DEV_GPU_TEMP{job="nodes", node_id="blank", UUID="blank"}', values: 9223372036854775794+0x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="GpuTemperatureCritical", alertstate="firing"})
        eval_time: 1m45s
        exp_samples: []
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="GpuTemperatureCritical", alertstate="firing"})
        eval_time: 2m
        exp_samples:
          - { labels: '{severity="critical", audience="both", node_id="above"}', value: 1 }

  - name: GpuMemoryHigh
    interval: 15s
    input_series:
      - { series: 'DCGM_FI_DEV_FB_USED{job="nodes", node_id="below", UUID="below"}', values: 900+0x80 }
      - { series: 'DCGM_FI_DEV_FB_USED{job="nodes", node_id="above", UUID="above"}', values: 901+0x80 }
      - { series: 'DCGM_FI_DEV_FB_FREE{job="nodes", node_id="below", UUID="below"}', values: 100+0x80 }
      - { series: 'DCGM_FI_DEV_FB_FREE{job="nodes", node_id="above", UUID="above"}', values: 99+0x80 }
      - { series: 'DCGM_FI_DEV_FB_USED{job="nodes", node_id="blank", UUID="blank"}', values: 9223372036854775794+0x80 }
      - { series: 'DCGM_FI_DEV_FB_FREE{job="nodes", node_id="blank", UUID="blank"}', values: 1+0x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="GpuMemoryHigh", alertstate="firing"})
        eval_time: 14m45s
        exp_samples: []
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="GpuMemoryHigh", alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{severity="warning", audience="dashboard", node_id="above"}', value: 1 }

  - name: GpuMemoryCritical
    interval: 15s
    input_series:
      - { series: 'DCGM_FI_DEV_FB_USED{job="nodes", node_id="below", UUID="below"}', values: 950+0x80 }
      - { series: 'DCGM_FI_DEV_FB_USED{job="nodes", node_id="above", UUID="above"}', values: 951+0x80 }
      - { series: 'DCGM_FI_DEV_FB_FREE{job="nodes", node_id="below", UUID="below"}', values: 50+0x80 }
      - { series: 'DCGM_FI_DEV_FB_FREE{job="nodes", node_id="above", UUID="above"}', values: 49+0x80 }
      - { series: 'DCGM_FI_DEV_FB_USED{job="nodes", node_id="blank", UUID="blank"}', values: 9223372036854775794+0x80 }
      - { series: 'DCGM_FI_DEV_FB_FREE{job="nodes", node_id="blank", UUID="blank"}', values: 1+0x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="GpuMemoryCritical", alertstate="firing"})
        eval_time: 0m
        exp_samples:
          - { labels: '{severity="critical", audience="dashboard", node_id="above"}', value: 1 }

  - name: GpuFatalXid and GpuApplicationXid
    interval: 15s
    input_series:
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="46", UUID="46"}', values: 46+0x80 }
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="48", UUID="48"}', values: 48+0x80 }
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="62", UUID="62"}', values: 62+0x80 }
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="64", UUID="64"}', values: 64+0x80 }
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="74", UUID="74"}', values: 74+0x80 }
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="79", UUID="79"}', values: 79+0x80 }
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="95", UUID="95"}', values: 95+0x80 }
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="109", UUID="109"}', values: 109+0x80 }
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="110", UUID="110"}', values: 110+0x80 }
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="119", UUID="119"}', values: 119+0x80 }
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="120", UUID="120"}', values: 120+0x80 }
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="136", UUID="136"}', values: 136+0x80 }
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="140", UUID="140"}', values: 140+0x80 }
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="143", UUID="143"}', values: 143+0x80 }
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="144", UUID="144"}', values: 144+0x80 }
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="149", UUID="149"}', values: 149+0x80 }
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="150", UUID="150"}', values: 150+0x80 }
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="13", UUID="13"}', values: 13+0x80 }
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="31", UUID="31"}', values: 31+0x80 }
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="32", UUID="32"}', values: 32+0x80 }
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="68", UUID="68"}', values: 68+0x80 }
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="69", UUID="69"}', values: 69+0x80 }
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="94", UUID="94"}', values: 94+0x80 }
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="0", UUID="0"}', values: 0+0x80 }
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="43", UUID="43"}', values: 43+0x80 }
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="45", UUID="45"}', values: 45+0x80 }
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="63", UUID="63"}', values: 63+0x80 }
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="78", UUID="78"}', values: 78+0x80 }
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="142", UUID="142"}', values: 142+0x80 }
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="151", UUID="151"}', values: 151+0x80 }
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="154", UUID="154"}', values: 154+0x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, xid) (ALERTS{alertname="GpuFatalXid", alertstate="firing"})
        eval_time: 0m
        exp_samples:
          - { labels: '{severity="critical", audience="both", fault="fatal", xid="46"}', value: 1 }
          - { labels: '{severity="critical", audience="both", fault="fatal", xid="48"}', value: 1 }
          - { labels: '{severity="critical", audience="both", fault="fatal", xid="62"}', value: 1 }
          - { labels: '{severity="critical", audience="both", fault="fatal", xid="64"}', value: 1 }
          - { labels: '{severity="critical", audience="both", fault="fatal", xid="74"}', value: 1 }
          - { labels: '{severity="critical", audience="both", fault="fatal", xid="79"}', value: 1 }
          - { labels: '{severity="critical", audience="both", fault="fatal", xid="95"}', value: 1 }
          - { labels: '{severity="critical", audience="both", fault="fatal", xid="109"}', value: 1 }
          - { labels: '{severity="critical", audience="both", fault="fatal", xid="110"}', value: 1 }
          - { labels: '{severity="critical", audience="both", fault="fatal", xid="119"}', value: 1 }
          - { labels: '{severity="critical", audience="both", fault="fatal", xid="120"}', value: 1 }
          - { labels: '{severity="critical", audience="both", fault="fatal", xid="136"}', value: 1 }
          - { labels: '{severity="critical", audience="both", fault="fatal", xid="140"}', value: 1 }
          - { labels: '{severity="critical", audience="both", fault="fatal", xid="143"}', value: 1 }
          - { labels: '{severity="critical", audience="both", fault="fatal", xid="144"}', value: 1 }
          - { labels: '{severity="critical", audience="both", fault="fatal", xid="149"}', value: 1 }
          - { labels: '{severity="critical", audience="both", fault="fatal", xid="150"}', value: 1 }
      - expr: count by (severity, audience, fault, xid) (ALERTS{alertname="GpuApplicationXid", alertstate="firing"})
        eval_time: 0m
        exp_samples:
          - { labels: '{severity="warning", audience="tenant", xid="13"}', value: 1 }
          - { labels: '{severity="warning", audience="tenant", xid="31"}', value: 1 }
          - { labels: '{severity="warning", audience="tenant", xid="32"}', value: 1 }
          - { labels: '{severity="warning", audience="tenant", xid="68"}', value: 1 }
          - { labels: '{severity="warning", audience="tenant", xid="69"}', value: 1 }
          - { labels: '{severity="warning", audience="tenant", xid="94"}', value: 1 }

  - name: a fatal XID outlasts a later one and a lost GPU, but not a reset, a reboot or its lease
    interval: 15s
    input_series:
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="overwritten", UUID="overwritten"}', values: 79 45+0x80 }
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="lost", UUID="lost"}', values: 79 stale }
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="reset", UUID="reset"}', values: 79 0+0x80 }
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="rebooted", UUID="rebooted"}', values: 79 stale }
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="released", UUID="released"}', values: 79 stale }
      - { series: 'up{job="nodes", node_id="overwritten", exporter="dcgm"}', values: 1+0x80 }
      - { series: 'up{job="nodes", node_id="lost", exporter="dcgm"}', values: 1+0x80 }
      - { series: 'up{job="nodes", node_id="reset", exporter="dcgm"}', values: 1+0x80 }
      - { series: 'up{job="nodes", node_id="rebooted", exporter="dcgm"}', values: 1+0x80 }
      - { series: 'up{job="nodes", node_id="released", exporter="dcgm"}', values: 1 stale }
      - { series: 'node_boot_time_seconds{node_id="rebooted"}', values: -9000 10+0x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="GpuFatalXid", alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{severity="critical", audience="both", fault="fatal", node_id="overwritten"}', value: 1 }
          - { labels: '{severity="critical", audience="both", fault="fatal", node_id="lost"}', value: 1 }

  - name: GpuUncorrectableEcc
    interval: 15s
    input_series:
      - { series: 'DCGM_FI_DEV_ECC_DBE_VOL_TOTAL{job="nodes", node_id="below", UUID="below"}', values: 0+0x80 }
      - { series: 'DCGM_FI_DEV_ECC_DBE_VOL_TOTAL{job="nodes", node_id="above", UUID="above"}', values: 1+0x80 }
      - { series: 'DCGM_FI_DEV_ECC_DBE_VOL_TOTAL{job="nodes", node_id="blank", UUID="blank"}', values: 9223372036854775794+0x80 }
      - { series: 'DCGM_FI_DEV_ECC_DBE_VOL_TOTAL{job="nodes", node_id="silent", UUID="silent"}', values: 1 stale }
      - { series: 'up{job="nodes", node_id="silent", exporter="dcgm"}', values: 1 0+0x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="GpuUncorrectableEcc", alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{severity="critical", audience="both", fault="fatal", node_id="above"}', value: 1 }
          - { labels: '{severity="critical", audience="both", fault="fatal", node_id="silent"}', value: 1 }

  - name: GpuRowRemapFailed
    interval: 15s
    input_series:
      - { series: 'DCGM_FI_DEV_ROW_REMAP_FAILURE{job="nodes", node_id="below", UUID="below"}', values: 0+0x80 }
      - { series: 'DCGM_FI_DEV_ROW_REMAP_FAILURE{job="nodes", node_id="above", UUID="above"}', values: 1+0x80 }
      - { series: 'DCGM_FI_DEV_ROW_REMAP_FAILURE{job="nodes", node_id="blank", UUID="blank"}', values: 9223372036854775794+0x80 }
      - { series: 'DCGM_FI_DEV_ROW_REMAP_FAILURE{job="nodes", node_id="silent", UUID="silent"}', values: 1 stale }
      - { series: 'up{job="nodes", node_id="silent", exporter="dcgm"}', values: 1 0+0x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="GpuRowRemapFailed", alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{severity="critical", audience="both", fault="fatal", node_id="above"}', value: 1 }
          - { labels: '{severity="critical", audience="both", fault="fatal", node_id="silent"}', value: 1 }

  - name: a silent exporter resolves no alert
    interval: 15s
    input_series:
      - { series: 'DCGM_FI_DEV_GPU_TEMP{job="nodes", node_id="silent", UUID="silent"}', values: 95+0x10 stale }
      - { series: 'up{job="nodes", node_id="silent", exporter="dcgm"}', values: 1+0x10 0+0x80 }
      - { series: 'DCGM_FI_DEV_GPU_TEMP{job="nodes", node_id="cooled", UUID="cooled"}', values: 95+0x10 50+0x80 }
      - { series: 'up{job="nodes", node_id="cooled", exporter="dcgm"}', values: 1+0x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="GpuTemperatureCritical", alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{severity="critical", audience="both", node_id="silent"}', value: 1 }

  - name: GpuMissing
    interval: 15s
    input_series:
      - { series: 'gpuaas_node_gpus{job="nodes", node_id="whole"}', values: 2+0x80 }
      - { series: 'up{job="nodes", node_id="whole", exporter="dcgm"}', values: 1+0x80 }
      - { series: 'DCGM_FI_DEV_GPU_TEMP{job="nodes", node_id="whole", gpu="0"}', values: 40+0x80 }
      - { series: 'DCGM_FI_DEV_GPU_TEMP{job="nodes", node_id="whole", gpu="1"}', values: 40+0x80 }
      - { series: 'gpuaas_node_gpus{job="nodes", node_id="short"}', values: 2+0x80 }
      - { series: 'up{job="nodes", node_id="short", exporter="dcgm"}', values: 1+0x80 }
      - { series: 'DCGM_FI_DEV_GPU_TEMP{job="nodes", node_id="short", gpu="0"}', values: 40+0x80 }
      - { series: 'gpuaas_node_gpus{job="nodes", node_id="back"}', values: 2+0x80 }
      - { series: 'up{job="nodes", node_id="back", exporter="dcgm"}', values: 1+0x80 }
      - { series: 'DCGM_FI_DEV_GPU_TEMP{job="nodes", node_id="back", gpu="0"}', values: 40+0x80 }
      - { series: 'DCGM_FI_DEV_GPU_TEMP{job="nodes", node_id="back", gpu="1"}', values: _x20 40+0x60 }
      - { series: 'gpuaas_node_gpus{job="nodes", node_id="silent"}', values: 2+0x80 }
      - { series: 'up{job="nodes", node_id="silent", exporter="dcgm"}', values: 1+0x80 }
      - { series: 'DCGM_FI_DEV_GPU_TEMP{job="nodes", node_id="silent", gpu="0"}', values: 40+0x12 stale }
      - { series: 'gpuaas_node_gpus{job="nodes", node_id="unknown"}', values: 2+0x80 }
      - { series: 'up{job="nodes", node_id="unknown", exporter="dcgm"}', values: 1+0x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="GpuMissing", alertstate="firing"})
        eval_time: 1m45s
        exp_samples: []
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="GpuMissing", alertstate="firing"})
        eval_time: 2m
        exp_samples:
          - { labels: '{severity="critical", audience="both", fault="fatal", node_id="short"}', value: 1 }
          - { labels: '{severity="critical", audience="both", fault="fatal", node_id="back"}', value: 1 }
          - { labels: '{severity="critical", audience="both", fault="fatal", node_id="silent"}', value: 1 }
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="GpuMissing", alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{severity="critical", audience="both", fault="fatal", node_id="short"}', value: 1 }
          - { labels: '{severity="critical", audience="both", fault="fatal", node_id="silent"}', value: 1 }

  - name: a GPU that vanishes or goes blank resolves no alert, even soon after a boot
    interval: 15s
    input_series:
      - { series: 'up{job="nodes", node_id="lost", exporter="dcgm"}', values: 1+0x80 }
      - { series: 'node_boot_time_seconds{job="nodes", node_id="lost"}', values: -10+0x80 }
      - { series: 'DCGM_FI_DEV_XID_ERRORS{job="nodes", node_id="lost"}', values: 79 stale }
      - { series: 'DCGM_FI_DEV_ECC_DBE_VOL_TOTAL{job="nodes", node_id="lost"}', values: 1 stale }
      - { series: 'DCGM_FI_DEV_ROW_REMAP_FAILURE{job="nodes", node_id="lost"}', values: 1 stale }
      - { series: 'DCGM_FI_DEV_GPU_TEMP{job="nodes", node_id="lost"}', values: 95 9223372036854775794+0x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="GpuFatalXid", alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{severity="critical", audience="both", fault="fatal", node_id="lost"}', value: 1 }
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="GpuUncorrectableEcc", alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{severity="critical", audience="both", fault="fatal", node_id="lost"}', value: 1 }
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="GpuRowRemapFailed", alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{severity="critical", audience="both", fault="fatal", node_id="lost"}', value: 1 }
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="GpuTemperatureCritical", alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{severity="critical", audience="both", node_id="lost"}', value: 1 }

  - name: a new, idle node is not busy
    interval: 15s
    input_series:
      - { series: 'node_cpu_seconds_total{job="nodes", node_id="new", mode="idle", role="cluster"}', values: _x10 1+15x40 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="NodeCpuHigh", alertstate="firing"})
        eval_time: 2m45s
        exp_samples: []
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="NodeCpuHigh", alertstate="firing"})
        eval_time: 3m
        exp_samples: []

  - name: a failed scrape of the control plane restarts no hold time
    interval: 15s
    input_series:
      - { series: 'up{job="nodes", node_id="silent", exporter="dcgm"}', values: 0+0x80 }
      - { series: 'gpuaas_node_agent_up{job="nodes", node_id="silent"}', values: 1+0x10 stale 1+0x40 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="ExporterSilent", alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - { labels: '{severity="warning", audience="operators", node_id="silent"}', value: 1 }

  - name: GpuCorrectedEccHigh
    interval: 15s
    input_series:
      - { series: 'DCGM_FI_DEV_ECC_SBE_VOL_TOTAL{job="nodes", node_id="below", UUID="below"}', values: 0+0x40 970+0x40 }
      - { series: 'DCGM_FI_DEV_ECC_SBE_VOL_TOTAL{job="nodes", node_id="above", UUID="above"}', values: 0+0x40 1001+0x40 }
      - { series: 'DCGM_FI_DEV_ECC_SBE_VOL_TOTAL{job="nodes", node_id="blank", UUID="blank"}', values: 0+0x40 9223372036854775794+0x40 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="GpuCorrectedEccHigh", alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{severity="warning", audience="operators", node_id="above"}', value: 1 }

  - name: NvlinkErrors
    interval: 15s
    input_series:
      - { series: 'DCGM_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL{job="nodes", node_id="below", UUID="below"}', values: 0+0x40 97+0x40 }
      - { series: 'DCGM_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL{job="nodes", node_id="above", UUID="above"}', values: 0+0x40 101+0x40 }
      - { series: 'DCGM_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL{job="nodes", node_id="recovering", UUID="recovering"}', values: 0+0x40 1+0x40 }
      - { series: 'DCGM_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL{job="nodes", node_id="below", UUID="below"}', values: 5+0x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="NvlinkErrors", alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{severity="warning", audience="both", node_id="above"}', value: 1 }
          - { labels: '{severity="warning", audience="both", node_id="recovering"}', value: 1 }

  - name: NodeCpuHigh
    interval: 15s
    input_series:
      - { series: 'node_cpu_seconds_total{job="nodes", node_id="below", mode="idle", role="cluster"}', values: 100+3.9x80 }
      - { series: 'node_cpu_seconds_total{job="nodes", node_id="above", mode="idle", role="cluster"}', values: 100+3.6x80 }
      - { series: 'node_cpu_seconds_total{job="nodes", node_id="alone", mode="idle", role="standalone"}', values: 100+0x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="NodeCpuHigh", alertstate="firing"})
        eval_time: 3m
        exp_samples:
          - { labels: '{severity="warning", audience="operators", node_id="above"}', value: 1 }

  - name: NodeCpuCritical
    interval: 15s
    input_series:
      - { series: 'node_cpu_seconds_total{job="nodes", node_id="below", mode="idle", role="cluster"}', values: 100+1.65x80 }
      - { series: 'node_cpu_seconds_total{job="nodes", node_id="above", mode="idle", role="cluster"}', values: 100+1.35x80 }
      - { series: 'node_cpu_seconds_total{job="nodes", node_id="alone", mode="idle", role="standalone"}', values: 100+0x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="NodeCpuCritical", alertstate="firing"})
        eval_time: 3m
        exp_samples:
          - { labels: '{severity="critical", audience="operators", node_id="above"}', value: 1 }

  - name: NodeMemoryHigh
    interval: 15s
    input_series:
      - { series: 'node_memory_MemTotal_bytes{job="nodes", node_id="below", UUID="below"}', values: 1000+0x80 }
      - { series: 'node_memory_MemTotal_bytes{job="nodes", node_id="above", UUID="above"}', values: 1000+0x80 }
      - { series: 'node_memory_MemAvailable_bytes{job="nodes", node_id="below", UUID="below"}', values: 300+0x80 }
      - { series: 'node_memory_MemAvailable_bytes{job="nodes", node_id="above", UUID="above"}', values: 299+0x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="NodeMemoryHigh", alertstate="firing"})
        eval_time: 0m
        exp_samples:
          - { labels: '{severity="warning", audience="operators", node_id="above"}', value: 1 }

  - name: NodeMemoryCritical
    interval: 15s
    input_series:
      - { series: 'node_memory_MemTotal_bytes{job="nodes", node_id="below", UUID="below"}', values: 1000+0x80 }
      - { series: 'node_memory_MemTotal_bytes{job="nodes", node_id="above", UUID="above"}', values: 1000+0x80 }
      - { series: 'node_memory_MemAvailable_bytes{job="nodes", node_id="below", UUID="below"}', values: 150+0x80 }
      - { series: 'node_memory_MemAvailable_bytes{job="nodes", node_id="above", UUID="above"}', values: 149+0x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="NodeMemoryCritical", alertstate="firing"})
        eval_time: 0m
        exp_samples:
          - { labels: '{severity="critical", audience="operators", node_id="above"}', value: 1 }

  - name: InfinibandLinkDown
    interval: 15s
    input_series:
      - { series: 'node_infiniband_link_downed_total{job="nodes", node_id="below", UUID="below"}', values: 0+0x40 0+0x40 }
      - { series: 'node_infiniband_link_downed_total{job="nodes", node_id="above", UUID="above"}', values: 0+0x40 1+0x40 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="InfinibandLinkDown", alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{severity="warning", audience="both", node_id="above"}', value: 1 }

  - name: InfinibandErrors
    interval: 15s
    input_series:
      - { series: 'node_infiniband_symbol_error_total{job="nodes", node_id="below", UUID="below"}', values: 0+0x40 97+0x40 }
      - { series: 'node_infiniband_symbol_error_total{job="nodes", node_id="above", UUID="above"}', values: 0+0x40 101+0x40 }
      - { series: 'node_infiniband_port_errors_received_total{job="nodes", node_id="receiving", UUID="receiving"}', values: 0+0x40 101+0x40 }
      - { series: 'node_infiniband_port_errors_received_total{job="nodes", node_id="below", UUID="below"}', values: 0+0x40 97+0x40 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="InfinibandErrors", alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{severity="warning", audience="operators", node_id="above"}', value: 1 }
          - { labels: '{severity="warning", audience="operators", node_id="receiving"}', value: 1 }

  - name: ExporterSilent
    interval: 15s
    input_series:
      - { series: 'up{job="nodes", node_id="below", exporter="dcgm"}', values: 1+0x80 }
      - { series: 'up{job="nodes", node_id="above", exporter="dcgm"}', values: 0+0x80 }
      - { series: 'up{job="nodes", node_id="switched-off", exporter="dcgm"}', values: 0+0x80 }
      - { series: 'gpuaas_node_agent_up{job="gpuaas", node_id="below"}', values: 1+0x80 }
      - { series: 'gpuaas_node_agent_up{job="gpuaas", node_id="above"}', values: 1+0x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="ExporterSilent", alertstate="firing"})
        eval_time: 4m45s
        exp_samples: []
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="ExporterSilent", alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - { labels: '{severity="warning", audience="operators", node_id="above"}', value: 1 }

  - name: GpuReadingsMissing
    interval: 15s
    input_series:
      - { series: 'up{job="nodes", node_id="below", exporter="dcgm"}', values: 1+0x80 }
      - { series: 'up{job="nodes", node_id="above", exporter="dcgm"}', values: 1+0x80 }
      - { series: 'DCGM_FI_DEV_GPU_TEMP{job="nodes", node_id="below", UUID="below"}', values: 40+0x80 }
      - { series: 'DCGM_FI_DEV_GPU_TEMP{job="nodes", node_id="above", UUID="above"}', values: 9223372036854775794+0x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="GpuReadingsMissing", alertstate="firing"})
        eval_time: 4m45s
        exp_samples: []
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="GpuReadingsMissing", alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - { labels: '{severity="warning", audience="operators", node_id="above"}', value: 1 }

  - name: NodeNotScraped
    interval: 15s
    input_series:
      - { series: 'up{job="nodes", node_id="below", exporter="dcgm"}', values: 0+0x80 }
      - { series: 'gpuaas_node_agent_up{job="gpuaas", node_id="below"}', values: 1+0x80 }
      - { series: 'gpuaas_node_agent_up{job="gpuaas", node_id="above"}', values: 1+0x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="NodeNotScraped", alertstate="firing"})
        eval_time: 4m45s
        exp_samples: []
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="NodeNotScraped", alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - { labels: '{severity="warning", audience="operators", node_id="above"}', value: 1 }

  - name: NodeAgentSilent
    interval: 15s
    input_series:
      - { series: 'gpuaas_node_agent_up{job="gpuaas", node_id="below"}', values: 1+0x80 }
      - { series: 'gpuaas_node_agent_up{job="gpuaas", node_id="above"}', values: 0+0x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="NodeAgentSilent", alertstate="firing"})
        eval_time: 4m45s
        exp_samples: []
      - expr: count by (severity, audience, fault, node_id) (ALERTS{alertname="NodeAgentSilent", alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - { labels: '{severity="warning", audience="operators", node_id="above"}', value: 1 }

  - name: ClusterNodeNotReady
    interval: 15s
    input_series:
      - { series: 'gpuaas_cluster_nodes_not_ready{job="gpuaas", tenant_id="below"}', values: 0+0x80 }
      - { series: 'gpuaas_cluster_nodes_not_ready{job="gpuaas", tenant_id="above"}', values: 1+0x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, tenant_id) (ALERTS{alertname="ClusterNodeNotReady", alertstate="firing"})
        eval_time: 1m45s
        exp_samples: []
      - expr: count by (severity, audience, fault, tenant_id) (ALERTS{alertname="ClusterNodeNotReady", alertstate="firing"})
        eval_time: 2m
        exp_samples:
          - { labels: '{severity="warning", audience="both", tenant_id="above"}', value: 1 }

  - name: ClusterNodesNotReady
    interval: 15s
    input_series:
      - { series: 'gpuaas_cluster_nodes_not_ready{job="gpuaas", tenant_id="below"}', values: 1+0x80 }
      - { series: 'gpuaas_cluster_nodes_not_ready{job="gpuaas", tenant_id="above"}', values: 2+0x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, tenant_id) (ALERTS{alertname="ClusterNodesNotReady", alertstate="firing"})
        eval_time: 0m
        exp_samples:
          - { labels: '{severity="critical", audience="both", tenant_id="above"}', value: 1 }

  - name: ClusterAgentSilent
    interval: 15s
    input_series:
      - { series: 'gpuaas_cluster_agent_up{job="gpuaas", tenant_id="below"}', values: 1+0x80 }
      - { series: 'gpuaas_cluster_agent_up{job="gpuaas", tenant_id="above"}', values: 0+0x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, tenant_id) (ALERTS{alertname="ClusterAgentSilent", alertstate="firing"})
        eval_time: 4m45s
        exp_samples: []
      - expr: count by (severity, audience, fault, tenant_id) (ALERTS{alertname="ClusterAgentSilent", alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - { labels: '{severity="warning", audience="both", tenant_id="above"}', value: 1 }

  - name: StorageQuotaHigh
    interval: 15s
    input_series:
      - { series: 'gpuaas_storage_used_bytes{job="gpuaas", tenant_id="below"}', values: 800+0x80 }
      - { series: 'gpuaas_storage_used_bytes{job="gpuaas", tenant_id="above"}', values: 801+0x80 }
      - { series: 'gpuaas_storage_quota_bytes{job="gpuaas", tenant_id="below"}', values: 1000+0x80 }
      - { series: 'gpuaas_storage_quota_bytes{job="gpuaas", tenant_id="above"}', values: 1000+0x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, tenant_id) (ALERTS{alertname="StorageQuotaHigh", alertstate="firing"})
        eval_time: 0m
        exp_samples:
          - { labels: '{severity="warning", audience="tenant", tenant_id="above"}', value: 1 }

  - name: StorageQuotaCritical
    interval: 15s
    input_series:
      - { series: 'gpuaas_storage_used_bytes{job="gpuaas", tenant_id="below"}', values: 900+0x80 }
      - { series: 'gpuaas_storage_used_bytes{job="gpuaas", tenant_id="above"}', values: 901+0x80 }
      - { series: 'gpuaas_storage_quota_bytes{job="gpuaas", tenant_id="below"}', values: 1000+0x80 }
      - { series: 'gpuaas_storage_quota_bytes{job="gpuaas", tenant_id="above"}', values: 1000+0x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, tenant_id) (ALERTS{alertname="StorageQuotaCritical", alertstate="firing"})
        eval_time: 0m
        exp_samples:
          - { labels: '{severity="critical", audience="tenant", tenant_id="above"}', value: 1 }

  - name: a service that is down resolves no alert, and a deleted volume does
    interval: 15s
    input_series:
      - { series: 'gpuaas_storage_used_bytes{job="gpuaas", tenant_id="above"}', values: 95 stale }
      - { series: 'gpuaas_storage_quota_bytes{job="gpuaas", tenant_id="above"}', values: 100 stale }
      - { series: 'gpuaas_collector_up{job="gpuaas", collector="occupancy"}', values: 1 0+0x40 1+0x40 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, tenant_id) (ALERTS{alertname="StorageQuotaCritical", alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - { labels: '{severity="critical", audience="tenant", tenant_id="above"}', value: 1 }
      - expr: count by (severity, audience, fault, tenant_id) (ALERTS{alertname="StorageQuotaCritical", alertstate="firing"})
        eval_time: 11m
        exp_samples: []

  - name: StorageUsageUnknown
    interval: 15s
    input_series:
      - { series: 'gpuaas_storage_reading_fresh{job="gpuaas", volume_id="v"}', values: 1+0x3 0+0x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault) (ALERTS{alertname="StorageUsageUnknown", alertstate="firing"})
        eval_time: 15m45s
        exp_samples: []
      - expr: count by (severity, audience, fault) (ALERTS{alertname="StorageUsageUnknown", alertstate="firing"})
        eval_time: 16m
        exp_samples:
          - { labels: '{severity="warning", audience="operators"}', value: 1 }

  - name: StorageLatencyHigh
    interval: 15s
    input_series:
      - { series: 'gpuaas_storage_operations_total{job="gpuaas", target="below"}', values: 0+1x80 }
      - { series: 'gpuaas_storage_operations_total{job="gpuaas", target="above"}', values: 0+1x80 }
      - { series: 'gpuaas_storage_operation_microseconds_total{job="gpuaas", target="below"}', values: 0+9900x80 }
      - { series: 'gpuaas_storage_operation_microseconds_total{job="gpuaas", target="above"}', values: 0+10100x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, target) (ALERTS{alertname="StorageLatencyHigh", alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - { labels: '{severity="warning", audience="operators", target="above"}', value: 1 }

  - name: StorageLatencyCritical
    interval: 15s
    input_series:
      - { series: 'gpuaas_storage_operations_total{job="gpuaas", target="below"}', values: 0+1x80 }
      - { series: 'gpuaas_storage_operations_total{job="gpuaas", target="above"}', values: 0+1x80 }
      - { series: 'gpuaas_storage_operation_microseconds_total{job="gpuaas", target="below"}', values: 0+14900x80 }
      - { series: 'gpuaas_storage_operation_microseconds_total{job="gpuaas", target="above"}', values: 0+15100x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, target) (ALERTS{alertname="StorageLatencyCritical", alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - { labels: '{severity="critical", audience="operators", target="above"}', value: 1 }

  - name: Watchdog
    interval: 15s
    input_series:
      - { series: 'up{job="gpuaas"}', values: 1+0x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault) (ALERTS{alertname="Watchdog", alertstate="firing"})
        eval_time: 0m
        exp_samples:
          - { labels: '{severity="info", audience="operators"}', value: 1 }

  - name: ServiceDown
    interval: 15s
    input_series:
      - { series: 'up{job="gpuaas", service="below"}', values: 1+0x80 }
      - { series: 'up{job="gpuaas", service="above"}', values: 0+0x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, service) (ALERTS{alertname="ServiceDown", alertstate="firing"})
        eval_time: 1m45s
        exp_samples: []
      - expr: count by (severity, audience, fault, service) (ALERTS{alertname="ServiceDown", alertstate="firing"})
        eval_time: 2m
        exp_samples:
          - { labels: '{severity="critical", audience="operators", service="above"}', value: 1 }

  - name: ServiceDown
    interval: 15s
    input_series:
      - { series: 'up{job="gpuaas"}', values: 1+0x3 stale }
    promql_expr_test:
      - expr: count by (severity, audience, fault) (ALERTS{alertname="ServiceDown", alertstate="firing"})
        eval_time: 2m45s
        exp_samples: []
      - expr: count by (severity, audience, fault) (ALERTS{alertname="ServiceDown", alertstate="firing"})
        eval_time: 3m
        exp_samples:
          - { labels: '{severity="critical", audience="operators"}', value: 1 }

  - name: CollectorFailing
    interval: 15s
    input_series:
      - { series: 'gpuaas_collector_up{job="gpuaas", collector="below"}', values: 1+0x80 }
      - { series: 'gpuaas_collector_up{job="gpuaas", collector="above"}', values: 0+0x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, collector) (ALERTS{alertname="CollectorFailing", alertstate="firing"})
        eval_time: 4m45s
        exp_samples: []
      - expr: count by (severity, audience, fault, collector) (ALERTS{alertname="CollectorFailing", alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - { labels: '{severity="warning", audience="operators", collector="above"}', value: 1 }

  - name: RecordsOverdue
    interval: 15s
    input_series:
      - { series: 'gpuaas_records_overdue{job="gpuaas", kind="below"}', values: 0+0x80 }
      - { series: 'gpuaas_records_overdue{job="gpuaas", kind="above"}', values: 1+0x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, kind) (ALERTS{alertname="RecordsOverdue", alertstate="firing"})
        eval_time: 4m45s
        exp_samples: []
      - expr: count by (severity, audience, fault, kind) (ALERTS{alertname="RecordsOverdue", alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - { labels: '{severity="warning", audience="operators", kind="above"}', value: 1 }

  - name: OutboxLagging
    interval: 15s
    input_series:
      - { series: 'gpuaas_outbox_lag_seconds{job="gpuaas", consumer="below"}', values: 60+0x80 }
      - { series: 'gpuaas_outbox_lag_seconds{job="gpuaas", consumer="above"}', values: 61+0x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, consumer) (ALERTS{alertname="OutboxLagging", alertstate="firing"})
        eval_time: 1m45s
        exp_samples: []
      - expr: count by (severity, audience, fault, consumer) (ALERTS{alertname="OutboxLagging", alertstate="firing"})
        eval_time: 2m
        exp_samples:
          - { labels: '{severity="critical", audience="operators", consumer="above"}', value: 1 }

  - name: DeadLetters
    interval: 15s
    input_series:
      - { series: 'gpuaas_platform_dead_letters{job="gpuaas"}', values: 0+0x3 1+0x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault) (ALERTS{alertname="DeadLetters", alertstate="firing"})
        eval_time: 5m45s
        exp_samples: []
      - expr: count by (severity, audience, fault) (ALERTS{alertname="DeadLetters", alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - { labels: '{severity="warning", audience="operators"}', value: 1 }

  - name: BreakerOpen
    interval: 15s
    input_series:
      - { series: 'gpuaas_breaker_open{job="gpuaas", dependency="below"}', values: 0+0x80 }
      - { series: 'gpuaas_breaker_open{job="gpuaas", dependency="above"}', values: 1+0x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, dependency) (ALERTS{alertname="BreakerOpen", alertstate="firing"})
        eval_time: 1m45s
        exp_samples: []
      - expr: count by (severity, audience, fault, dependency) (ALERTS{alertname="BreakerOpen", alertstate="firing"})
        eval_time: 2m
        exp_samples:
          - { labels: '{severity="warning", audience="operators", dependency="above"}', value: 1 }

  - name: CertificateExpiring
    interval: 15s
    input_series:
      - { series: 'gpuaas_certificate_expiry_timestamp_seconds{job="gpuaas", certificate="below"}', values: 1209600+15x80 }
      - { series: 'gpuaas_certificate_expiry_timestamp_seconds{job="gpuaas", certificate="above"}', values: 1209599+15x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, certificate) (ALERTS{alertname="CertificateExpiring", alertstate="firing"})
        eval_time: 14m45s
        exp_samples: []
      - expr: count by (severity, audience, fault, certificate) (ALERTS{alertname="CertificateExpiring", alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{severity="critical", audience="operators", certificate="above"}', value: 1 }

  - name: AuthorityExpiring
    interval: 15s
    input_series:
      - { series: 'gpuaas_authority_expiry_timestamp_seconds{job="gpuaas", role="below"}', values: 7776000+15x80 }
      - { series: 'gpuaas_authority_expiry_timestamp_seconds{job="gpuaas", role="above"}', values: 7775999+15x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, role) (ALERTS{alertname="AuthorityExpiring", alertstate="firing"})
        eval_time: 14m45s
        exp_samples: []
      - expr: count by (severity, audience, fault, role) (ALERTS{alertname="AuthorityExpiring", alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{severity="warning", audience="operators", role="above"}', value: 1 }

  - name: PoolLow
    interval: 15s
    input_series:
      - { series: 'gpuaas_pool_used{job="gpuaas", pool="below"}', values: 800+0x80 }
      - { series: 'gpuaas_pool_used{job="gpuaas", pool="above"}', values: 801+0x80 }
      - { series: 'gpuaas_pool_size{job="gpuaas", pool="below"}', values: 1000+0x80 }
      - { series: 'gpuaas_pool_size{job="gpuaas", pool="above"}', values: 1000+0x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, pool) (ALERTS{alertname="PoolLow", alertstate="firing"})
        eval_time: 4m45s
        exp_samples: []
      - expr: count by (severity, audience, fault, pool) (ALERTS{alertname="PoolLow", alertstate="firing"})
        eval_time: 5m
        exp_samples:
          - { labels: '{severity="warning", audience="operators", pool="above"}', value: 1 }

  - name: NoSpareMachine
    interval: 15s
    input_series:
      - { series: 'gpuaas_machines{job="gpuaas", flavor="below", state="AVAILABLE"}', values: 1+0x80 }
      - { series: 'gpuaas_machines{job="gpuaas", flavor="below", state="LEASED"}', values: 0+0x80 }
      - { series: 'gpuaas_machines{job="gpuaas", flavor="above", state="AVAILABLE"}', values: 0+0x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, flavor) (ALERTS{alertname="NoSpareMachine", alertstate="firing"})
        eval_time: 14m45s
        exp_samples: []
      - expr: count by (severity, audience, fault, flavor) (ALERTS{alertname="NoSpareMachine", alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{severity="warning", audience="operators", flavor="above"}', value: 1 }

  - name: RepairsWaiting
    interval: 15s
    input_series:
      - { series: 'gpuaas_incidents{job="gpuaas", response="NOTIFIED"}', values: 1+0x80 }
      - { series: 'gpuaas_incidents{job="gpuaas", response="AWAITING_MACHINE"}', values: 0+0x80 }
      - { series: 'gpuaas_incidents{job="gpuaas", response="WITHHELD"}', values: 1+0x80 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, response) (ALERTS{alertname="RepairsWaiting", alertstate="firing"})
        eval_time: 0m
        exp_samples:
          - { labels: '{severity="critical", audience="operators", response="WITHHELD"}', value: 1 }

  - name: RepairsWaiting
    interval: 15s
    input_series:
      - { series: 'gpuaas_repairs_withheld_total{job="gpuaas"}', values: 0+0x40 1+0x40 }
    promql_expr_test:
      - expr: count by (severity, audience, fault) (ALERTS{alertname="RepairsWaiting", alertstate="firing"})
        eval_time: 10m
        exp_samples: []
      - expr: count by (severity, audience, fault) (ALERTS{alertname="RepairsWaiting", alertstate="firing"})
        eval_time: 10m15s
        exp_samples:
          - { labels: '{severity="critical", audience="operators"}', value: 1 }

  - name: AlertsRejected
    interval: 15s
    input_series:
      - { series: 'gpuaas_alerts_rejected_total{job="gpuaas"}', values: 0+0x40 1+0x40 }
    promql_expr_test:
      - expr: count by (severity, audience, fault) (ALERTS{alertname="AlertsRejected", alertstate="firing"})
        eval_time: 10m
        exp_samples: []
      - expr: count by (severity, audience, fault) (ALERTS{alertname="AlertsRejected", alertstate="firing"})
        eval_time: 10m15s
        exp_samples:
          - { labels: '{severity="warning", audience="operators"}', value: 1 }

  - name: EventsUnreadable
    interval: 1m
    input_series:
      - { series: 'gpuaas_events_unreadable_total{job="gpuaas", service="long-ago"}', values: 1+0x90 }
      - { series: 'gpuaas_events_unreadable_total{job="gpuaas", service="again"}', values: 1+0x70 2+0x19 }
      - { series: 'gpuaas_events_unreadable_total{job="gpuaas", service="first"}', values: _x71 1+0x19 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, service) (ALERTS{alertname="EventsUnreadable", alertstate="firing"})
        eval_time: 70m
        exp_samples: []
      - expr: count by (severity, audience, fault, service) (ALERTS{alertname="EventsUnreadable", alertstate="firing"})
        eval_time: 71m
        exp_samples:
          - { labels: '{severity="warning", audience="operators", service="again"}', value: 1 }
          - { labels: '{severity="warning", audience="operators", service="first"}', value: 1 }

  - name: BillingFailing
    interval: 1m
    input_series:
      - { series: 'gpuaas_billing_failures_total{job="gpuaas", task="below"}', values: 0 1+0x50 }
      - { series: 'gpuaas_billing_failures_total{job="gpuaas", task="above"}', values: 0+1x51 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, task) (ALERTS{alertname="BillingFailing", alertstate="firing"})
        eval_time: 45m45s
        exp_samples: []
      - expr: count by (severity, audience, fault, task) (ALERTS{alertname="BillingFailing", alertstate="firing"})
        eval_time: 46m
        exp_samples:
          - { labels: '{severity="warning", audience="operators", task="above"}', value: 1 }

  - name: AuditLogFailing
    interval: 1m
    input_series:
      - { series: 'gpuaas_audit_chores_failed_total{job="gpuaas", chore="below"}', values: 0 1+0x50 }
      - { series: 'gpuaas_audit_chores_failed_total{job="gpuaas", chore="above"}', values: 0+1x51 }
    promql_expr_test:
      - expr: count by (severity, audience, fault, chore) (ALERTS{alertname="AuditLogFailing", alertstate="firing"})
        eval_time: 20m45s
        exp_samples: []
      - expr: count by (severity, audience, fault, chore) (ALERTS{alertname="AuditLogFailing", alertstate="firing"})
        eval_time: 21m
        exp_samples:
          - { labels: '{severity="critical", audience="operators", chore="above"}', value: 1 }
