{{- if .Values.monitoring.enabled }}
{{- $site := include "gpuaas.site" . | fromJson }}
{{- range $site.mesh }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "gpuaas.metadata" (list $ .name) | nindent 2 }}
    {{- with $.Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "gpuaas.selector" (list $ .name) | nindent 6 }}
  endpoints:
    - port: admin
      interval: {{ $.Values.monitoring.interval }}
      # The rules go by these two. alert-relay believes a `tenant_id` only under this job's name.
      relabelings:
        - { action: replace, targetLabel: job, replacement: gpuaas }
        - { action: replace, targetLabel: service, replacement: {{ .name }} }
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "gpuaas.metadata" (list . "alerts") | nindent 2 }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  groups:
    {{- (.Files.Get "files/rules.yml" | fromYaml).groups | toYaml | nindent 4 }}
    {{- $internal := eq .Values.pki.provider "internal" }}
    {{- if or .Values.backup.enabled $internal }}
    # From kube-state-metrics. Without that they fire too, since nobody would know.
    - name: cron jobs
      rules:
        {{- if .Values.backup.enabled }}
        - alert: BackupStopped
          {{- include "gpuaas.stalled" (list . "backup" 7) | nindent 10 }}
          labels: { severity: critical, audience: operators }
          annotations:
            summary: no backup has succeeded for seven hours
            runbook: docs/runbooks.md#backupstopped
        {{- end }}
        {{- if $internal }}
        - alert: CertificateRefreshStopped
          {{- include "gpuaas.stalled" (list . "certificates" 48) | nindent 10 }}
          labels: { severity: warning, audience: operators }
          annotations:
            summary: the certificates that pods start from have not been looked at for two days
            runbook: docs/runbooks.md#certificaterefreshstopped
        {{- end }}
    {{- end }}
{{- end }}

{{- /* Holds when a CronJob has not succeeded for so long. Takes [root, component, hours]. */}}
{{- define "gpuaas.stalled" -}}
{{- $release := (first .).Release -}}
{{- $cronJob := printf "{namespace=%q, cronjob=\"%s-%s\"}" $release.Namespace $release.Name (index . 1) -}}
expr: |
  time() - (max(kube_cronjob_status_last_successful_time{{ $cronJob }})
    or max(kube_cronjob_created{{ $cronJob }})
    or vector(0)) > {{ last . }} * 3600
for: 15m
{{- end }}
