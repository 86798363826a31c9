# For Prometheus and vmalert. See docs/alerts.md, which also explains the labels.
#
# Limits such as `< 1000` drop DCGM's blank values. Each recorded series keeps its last value while its
# source is down, so that silence resolves no alert. No label that a node can invent freely is kept.

groups:
  - name: gpus
    rules:
      - record: gpu:temperature_celsius
        expr: |
          max by (job, machine_id, node_id, gpu) (DCGM_FI_DEV_GPU_TEMP < 1000)
          or (gpu:temperature_celsius and on (node_id) up{exporter="dcgm"})

      - record: gpu:memory_used_ratio
        expr: |
          max by (job, machine_id, node_id, gpu) (
            (DCGM_FI_DEV_FB_USED < 1e9) / (DCGM_FI_DEV_FB_USED + (DCGM_FI_DEV_FB_FREE < 1e9)))
          or (gpu:memory_used_ratio and on (node_id) up{exporter="dcgm"})

      - record: gpu:last_xid
        expr: count_values by (job, machine_id, node_id, gpu) ("xid", DCGM_FI_DEV_XID_ERRORS > 0 < 1000)

      - alert: GpuTemperatureHigh
        expr: gpu:temperature_celsius > 80
        for: 5m
        labels: { severity: warning, audience: both }
        annotations:
          summary: GPU {{ $labels.gpu }} is at {{ $value | printf "%.0f" }} °C
          runbook: docs/runbooks.md#gputemperaturehigh

      - alert: GpuTemperatureCritical
        expr: gpu:temperature_celsius > 90
        for: 2m
        labels: { severity: critical, audience: both }
        annotations:
          summary: GPU {{ $labels.gpu }} is at {{ $value | printf "%.0f" }} °C
          runbook: docs/runbooks.md#gputemperaturecritical

      - alert: GpuMemoryHigh
        expr: gpu:memory_used_ratio > 0.90
        for: 15m
        labels: { severity: warning, audience: dashboard }
        annotations:
          summary: GPU {{ $labels.gpu }} has {{ $value | humanizePercentage }} of its memory in use
          runbook: docs/runbooks.md#gpumemoryhigh

      - alert: GpuMemoryCritical
        expr: gpu:memory_used_ratio > 0.95
        labels: { severity: critical, audience: dashboard }
        annotations:
          summary: GPU {{ $labels.gpu }} has {{ $value | humanizePercentage }} of its memory in use
          runbook: docs/runbooks.md#gpumemorycritical

      # A later XID overwrites the gauge, and a lost GPU may vanish. Only a reset or a reboot ends this.
      - alert: GpuFatalXid
        expr: |
          gpu:last_xid{xid=~"46|48|62|64|74|79|95|109|110|119|120|136|140|14[3-9]|150"}
          or (max by (job, machine_id, node_id, gpu, xid) (ALERTS{alertname="GpuFatalXid", alertstate="firing"})
            and on (node_id) up{exporter="dcgm"}
            unless on (node_id, gpu) DCGM_FI_DEV_XID_ERRORS == 0
            unless on (node_id) (max by (node_id) (node_boot_time_seconds)
              > min by (node_id) (ALERTS_FOR_STATE{alertname="GpuFatalXid"})))
        labels: { severity: critical, audience: both, fault: fatal }
        annotations:
          summary: GPU {{ $labels.gpu }} raised XID {{ $labels.xid }}
          runbook: docs/runbooks.md#gpufatalxid

      # Showing no GPU at all is more likely the exporter's fault: see GpuReadingsMissing.
      - alert: GpuMissing
        expr: |
          count by (job, machine_id, node_id) (count by (job, machine_id, node_id, gpu) (DCGM_FI_DEV_GPU_TEMP))
            < on (node_id) group_left max by (node_id) (last_over_time(gpuaas_node_gpus[1h]))
          or (max by (job, machine_id, node_id) (ALERTS{alertname="GpuMissing", alertstate="firing"})
            and on (node_id) up{exporter="dcgm"}
            unless on (node_id) DCGM_FI_DEV_GPU_TEMP)
        for: 2m
        labels: { severity: critical, audience: both, fault: fatal }
        annotations:
          summary: the node shows fewer GPUs than it should have
          runbook: docs/runbooks.md#gpumissing

      - alert: GpuApplicationXid
        expr: gpu:last_xid{xid=~"13|31|32|68|69|94"}
        labels: { severity: warning, audience: tenant }
        annotations:
          summary: an application on GPU {{ $labels.gpu }} failed with XID {{ $labels.xid }}
          runbook: docs/runbooks.md#gpuapplicationxid

      - alert: GpuUncorrectableEcc
        expr: |
          max by (job, machine_id, node_id, gpu) (DCGM_FI_DEV_ECC_DBE_VOL_TOTAL > 0 < 2e9)
          or (max by (job, machine_id, node_id, gpu) (ALERTS{alertname="GpuUncorrectableEcc", alertstate="firing"})
            and on (node_id) up{exporter="dcgm"}
            unless on (node_id, gpu) DCGM_FI_DEV_ECC_DBE_VOL_TOTAL == 0)
        labels: { severity: critical, audience: both, fault: fatal }
        annotations:
          summary: GPU {{ $labels.gpu }} had an uncorrectable memory error
          runbook: docs/runbooks.md#gpuuncorrectableecc

      - alert: GpuRowRemapFailed
        expr: |
          max by (job, machine_id, node_id, gpu) (DCGM_FI_DEV_ROW_REMAP_FAILURE == 1)
          or (max by (job, machine_id, node_id, gpu) (ALERTS{alertname="GpuRowRemapFailed", alertstate="firing"})
            and on (node_id) up{exporter="dcgm"}
            unless on (node_id, gpu) DCGM_FI_DEV_ROW_REMAP_FAILURE == 0)
        labels: { severity: critical, audience: both, fault: fatal }
        annotations:
          summary: GPU {{ $labels.gpu }} could not remap a faulty row of memory
          runbook: docs/runbooks.md#gpurowremapfailed

      - alert: GpuCorrectedEccHigh
        expr: |
          max by (job, machine_id, node_id, gpu) (
            increase(DCGM_FI_DEV_ECC_SBE_VOL_TOTAL[1h]) < 2e9) > 1000
        labels: { severity: warning, audience: operators }
        annotations:
          summary: GPU {{ $labels.gpu }} corrected {{ $value | printf "%.0f" }} memory errors in an hour
          runbook: docs/runbooks.md#gpucorrectedecchigh

      - alert: NvlinkErrors
        expr: |
          max by (job, machine_id, node_id, gpu) (
            increase(DCGM_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL[10m]) > 100 < 2e9
            or increase(DCGM_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL[10m]) > 0 < 2e9)
        labels: { severity: warning, audience: both }
        annotations:
          summary: GPU {{ $labels.gpu }} has errors on its NVLinks
          runbook: docs/runbooks.md#nvlinkerrors

  - name: nodes
    rules:
      # `rate` would take the time before a new node's first sample for time at work.
      - record: node:cpu_idle_ratio
        expr: avg by (job, machine_id, node_id) (irate(node_cpu_seconds_total{mode="idle", role="cluster"}[1m]))

      - record: node:cpu_used_ratio
        expr: |
          1 - avg_over_time(node:cpu_idle_ratio[2m])
          or (node:cpu_used_ratio and on (node_id) (up{exporter="node"} == 0))

      - record: node:memory_used_ratio
        expr: |
          max by (job, machine_id, node_id) (
            (node_memory_MemTotal_bytes - node_memory_MemAvailable_bytes) / node_memory_MemTotal_bytes)
          or (node:memory_used_ratio and on (node_id) (up{exporter="node"} == 0))

      # For each node that is ACTIVE and switched on. One failed scrape must not restart a hold time.
      - record: node:agent_up
        expr: max by (job, machine_id, node_id) (last_over_time(gpuaas_node_agent_up[1m]))

      - alert: NodeCpuHigh
        expr: node:cpu_used_ratio > 0.75
        labels: { severity: warning, audience: operators }
        annotations:
          summary: a cluster's node has {{ $value | humanizePercentage }} of its CPUs in use
          runbook: docs/runbooks.md#nodecpuhigh

      - alert: NodeCpuCritical
        expr: node:cpu_used_ratio > 0.90
        labels: { severity: critical, audience: operators }
        annotations:
          summary: a cluster's node has {{ $value | humanizePercentage }} of its CPUs in use
          runbook: docs/runbooks.md#nodecpucritical

      - alert: NodeMemoryHigh
        expr: node:memory_used_ratio > 0.70
        labels: { severity: warning, audience: operators }
        annotations:
          summary: the node has {{ $value | humanizePercentage }} of its memory in use
          runbook: docs/runbooks.md#nodememoryhigh

      - alert: NodeMemoryCritical
        expr: node:memory_used_ratio > 0.85
        labels: { severity: critical, audience: operators }
        annotations:
          summary: the node has {{ $value | humanizePercentage }} of its memory in use
          runbook: docs/runbooks.md#nodememorycritical

      - alert: InfinibandLinkDown
        expr: max by (job, machine_id, node_id) (increase(node_infiniband_link_downed_total[10m])) > 0
        labels: { severity: warning, audience: both }
        annotations:
          summary: an InfiniBand link of the node went down
          runbook: docs/runbooks.md#infinibandlinkdown

      - alert: InfinibandErrors
        expr: |
          max by (job, machine_id, node_id) (
            increase(node_infiniband_symbol_error_total[10m]) > 100
            or increase(node_infiniband_port_errors_received_total[10m]) > 100)
        labels: { severity: warning, audience: operators }
        annotations:
          summary: an InfiniBand link of the node has errors
          runbook: docs/runbooks.md#infinibanderrors

      - alert: ExporterSilent
        expr: max by (job, machine_id, node_id, exporter) (up{job="nodes"}) == 0 and on (node_id) node:agent_up
        for: 5m
        labels: { severity: warning, audience: operators }
        annotations:
          summary: the {{ $labels.exporter }} exporter is silent, so the node's health is unknown
          runbook: docs/runbooks.md#exportersilent

      - alert: GpuReadingsMissing
        expr: |
          max by (job, machine_id, node_id) (up{exporter="dcgm"}) == 1
          unless on (node_id) DCGM_FI_DEV_GPU_TEMP
          or max by (job, machine_id, node_id) (DCGM_FI_DEV_GPU_TEMP >= 1000)
        for: 5m
        labels: { severity: warning, audience: operators }
        annotations:
          summary: the dcgm exporter shows no GPU or a blank one, so health is unknown
          runbook: docs/runbooks.md#gpureadingsmissing

      - alert: NodeNotScraped
        expr: node:agent_up unless on (node_id) up{job="nodes"}
        for: 5m
        labels: { severity: warning, audience: operators }
        annotations:
          summary: service discovery has not shown the node, so its health is unknown
          runbook: docs/runbooks.md#nodenotscraped

      - alert: NodeAgentSilent
        expr: node:agent_up == 0
        for: 5m
        labels: { severity: warning, audience: operators }
        annotations:
          summary: the node's agent is not connected
          runbook: docs/runbooks.md#nodeagentsilent

  - name: clusters and storage
    rules:
      - record: cluster:nodes_not_ready
        expr: |
          max by (job, tenant_id, project_id, cluster_id, cluster_name) (gpuaas_cluster_nodes_not_ready)
          or (cluster:nodes_not_ready unless on () gpuaas_collector_up{collector="clusters"} == 1)

      - record: storage:used_ratio
        expr: |
          max by (job, tenant_id, project_id, directory_id, volume_id) (
            gpuaas_storage_used_bytes / (gpuaas_storage_quota_bytes > 0))
          or (storage:used_ratio unless on () gpuaas_collector_up{collector="occupancy"} == 1)

      - record: storage:latency_milliseconds
        expr: |
          max by (job, target) (
            rate(gpuaas_storage_operation_microseconds_total[5m]) / (rate(gpuaas_storage_operations_total[5m]) > 0)) / 1000
          or (storage:latency_milliseconds unless on () gpuaas_collector_up{collector="latency"} == 1)

      - alert: ClusterNodeNotReady
        expr: cluster:nodes_not_ready >= 1
        for: 2m
        labels: { severity: warning, audience: both }
        annotations:
          summary: cluster {{ $labels.cluster_name }} has a node that is not Ready
          runbook: docs/runbooks.md#clusternodenotready

      - alert: ClusterNodesNotReady
        expr: cluster:nodes_not_ready >= 2
        labels: { severity: critical, audience: both }
        annotations:
          summary: cluster {{ $labels.cluster_name }} has {{ $value | printf "%.0f" }} nodes that are not Ready
          runbook: docs/runbooks.md#clusternodesnotready

      - alert: ClusterAgentSilent
        expr: max by (job, tenant_id, project_id, cluster_id, cluster_name) (gpuaas_cluster_agent_up) == 0
        for: 5m
        labels: { severity: warning, audience: both }
        annotations:
          summary: the agent of cluster {{ $labels.cluster_name }} is silent, so its health is unknown
          runbook: docs/runbooks.md#clusteragentsilent

      - alert: StorageQuotaHigh
        expr: storage:used_ratio > 0.80
        labels: { severity: warning, audience: tenant }
        annotations:
          summary: storage is {{ $value | humanizePercentage }} full
          runbook: docs/runbooks.md#storagequotahigh

      - alert: StorageQuotaCritical
        expr: storage:used_ratio > 0.90
        labels: { severity: critical, audience: tenant }
        annotations:
          summary: storage is {{ $value | humanizePercentage }} full
          runbook: docs/runbooks.md#storagequotacritical

      - alert: StorageUsageUnknown
        expr: count by (job) (max by (job, directory_id, volume_id) (gpuaas_storage_reading_fresh) == 0)
        for: 15m
        labels: { severity: warning, audience: operators }
        annotations:
          summary: the usage of {{ $value | printf "%.0f" }} directories and volumes cannot be read
          runbook: docs/runbooks.md#storageusageunknown

      - alert: StorageLatencyHigh
        expr: storage:latency_milliseconds > 10
        labels: { severity: warning, audience: operators }
        annotations:
          summary: an operation on {{ $labels.target }} takes {{ $value | printf "%.0f" }} ms
          runbook: docs/runbooks.md#storagelatencyhigh

      - alert: StorageLatencyCritical
        expr: storage:latency_milliseconds > 15
        labels: { severity: critical, audience: operators }
        annotations:
          summary: an operation on {{ $labels.target }} takes {{ $value | printf "%.0f" }} ms
          runbook: docs/runbooks.md#storagelatencycritical

  - name: control plane
    rules:
      # Always fires. alert-relay raises MonitoringSilent when it stays away.
      - alert: Watchdog
        expr: vector(1)
        labels: { severity: info, audience: operators }
        annotations:
          summary: the rules are being evaluated
          runbook: docs/runbooks.md#watchdog

      - alert: ServiceDown
        expr: up{job="gpuaas"} == 0 or absent(up{job="gpuaas"})
        for: 2m
        labels: { severity: critical, audience: operators }
        annotations:
          summary: a replica of {{ or $labels.service "the control plane" }} is not being scraped
          runbook: docs/runbooks.md#servicedown

      - alert: CollectorFailing
        expr: max by (job, service, collector) (gpuaas_collector_up) == 0
        for: 5m
        labels: { severity: warning, audience: operators }
        annotations:
          summary: the series of {{ $labels.collector }} cannot be read from {{ $labels.service }}
          runbook: docs/runbooks.md#collectorfailing

      - alert: RecordsOverdue
        expr: max by (job, service, kind) (gpuaas_records_overdue) > 0
        for: 5m
        labels: { severity: warning, audience: operators }
        annotations:
          summary: some {{ $labels.kind }} are stuck beyond their deadline
          runbook: docs/runbooks.md#recordsoverdue

      - alert: OutboxLagging
        expr: max by (job, service, consumer) (gpuaas_outbox_lag_seconds) > 60
        for: 2m
        labels: { severity: critical, audience: operators }
        annotations:
          summary: events have waited {{ $value | printf "%.0f" }} s for {{ $labels.consumer }}
          runbook: docs/runbooks.md#outboxlagging

      - alert: DeadLetters
        expr: max by (job) (gpuaas_platform_dead_letters) > 0
        for: 5m
        labels: { severity: warning, audience: operators }
        annotations:
          summary: the dead-letter queue holds {{ $value | printf "%.0f" }} of the platform's deliveries
          runbook: docs/runbooks.md#deadletters

      - alert: BreakerOpen
        expr: max by (job, service, dependency) (gpuaas_breaker_open) == 1
        for: 2m
        labels: { severity: warning, audience: operators }
        annotations:
          summary: the breaker to {{ $labels.dependency }} is open
          runbook: docs/runbooks.md#breakeropen

      # A certificate of 90 days is renewed with 27 left. A node that is switched off renews later.
      - alert: CertificateExpiring
        expr: |
          min by (job, service, certificate, kind) (
            gpuaas_certificate_expiry_timestamp_seconds or gpuaas_issued_certificate_expiry_timestamp_seconds{kind!="node"}
          ) - time() < 14 * 86400
        for: 15m
        labels: { severity: critical, audience: operators }
        annotations:
          summary: a certificate of {{ or $labels.certificate $labels.kind }} ends in {{ $value | humanizeDuration }}
          runbook: docs/runbooks.md#certificateexpiring

      - alert: AuthorityExpiring
        expr: min by (job, role) (gpuaas_authority_expiry_timestamp_seconds) - time() < 90 * 86400
        for: 15m
        labels: { severity: warning, audience: operators }
        annotations:
          summary: the CA's {{ $labels.role }} ends in {{ $value | humanizeDuration }}
          runbook: docs/runbooks.md#authorityexpiring

      - alert: PoolLow
        expr: max by (job, pool) (gpuaas_pool_used / gpuaas_pool_size) > 0.80
        for: 5m
        labels: { severity: warning, audience: operators }
        annotations:
          summary: the pool of {{ $labels.pool }} is {{ $value | humanizePercentage }} full
          runbook: docs/runbooks.md#poollow

      - alert: NoSpareMachine
        expr: max by (job, flavor) (gpuaas_machines{state="AVAILABLE"}) == 0
        for: 15m
        labels: { severity: warning, audience: operators }
        annotations:
          summary: no {{ $labels.flavor }} is free to replace a faulty one
          runbook: docs/runbooks.md#nosparemachine

      - alert: RepairsWaiting
        expr: |
          max by (job, response) (gpuaas_incidents{response=~"WITHHELD|AWAITING_MACHINE"}) > 0
          or sum by (job) (increase(gpuaas_repairs_withheld_total[10m])) > 0
        labels: { severity: critical, audience: operators }
        annotations:
          summary: repairs wait for a free machine, or for room under a cap
          runbook: docs/runbooks.md#repairswaiting

      - alert: AlertsRejected
        expr: sum by (job) (increase(gpuaas_alerts_rejected_total[10m])) > 0
        labels: { severity: warning, audience: operators }
        annotations:
          summary: alert-relay got malformed alerts, and its log says why
          runbook: docs/runbooks.md#alertsrejected

      # The counter appears at its first event, which `increase` alone would miss.
      - alert: EventsUnreadable
        expr: |
          sum by (job, service) (increase(gpuaas_events_unreadable_total[1h]) > 0
            or (gpuaas_events_unreadable_total unless last_over_time(gpuaas_events_unreadable_total[1h] offset 1h)))
        labels: { severity: warning, audience: operators }
        annotations:
          summary: an event could not be read by {{ $labels.service }}, and was set aside
          runbook: docs/runbooks.md#eventsunreadable

      # Each of these two holds for longer than its window, so one failure is not enough.
      - alert: BillingFailing
        expr: sum by (job, task) (increase(gpuaas_billing_failures_total[30m])) > 0
        for: 45m
        labels: { severity: warning, audience: operators }
        annotations:
          summary: orbiter-metering keeps failing to {{ $labels.task }}
          runbook: docs/runbooks.md#billingfailing

      - alert: AuditLogFailing
        expr: sum by (job, chore) (increase(gpuaas_audit_chores_failed_total[15m])) > 0
        for: 20m
        labels: { severity: critical, audience: operators }
        annotations:
          summary: the audit log's chore "{{ $labels.chore }}" keeps failing
          runbook: docs/runbooks.md#auditlogfailing
