{{- /*
A pod keeps no file, so it starts from whatever its Secret holds. A hook writes those Secrets, and a
CronJob keeps them fresh. Both issue straight from site-manager's database, so they need no running
service and no valid certificate, however long the site was down.
*/}}
{{- if eq .Values.pki.provider "internal" }}
{{- $site := include "gpuaas.site" . | fromJson }}

{{- if not .Values.restore.enabled }}
{{- include "gpuaas.certificates.access" (list (list . "bootstrap" 0) $site) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "gpuaas.metadata" (list . "bootstrap" 2) | nindent 2 }}
spec:
  {{- include "gpuaas.certificates.job" (list . $site "bootstrap" "migrate-site-manager" (list "--bootstrap")) | nindent 2 }}
{{- end }}

{{- include "gpuaas.certificates.access" (list (list . "certificates") $site) }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "gpuaas.metadata" (list . "certificates") | nindent 2 }}
spec:
  schedule: {{ .Values.pki.schedule | quote }}
  timeZone: Etc/UTC
  suspend: {{ .Values.restore.enabled }}
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: 1
  jobTemplate:
    spec:
      {{- include "gpuaas.certificates.job" (list . $site "certificates" "site-manager" list) | nindent 6 }}
{{- end }}
