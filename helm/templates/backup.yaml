{{- if .Values.backup.enabled }}
{{- $site := include "gpuaas.site" . | fromJson }}
{{- $component := list . "backup" }}
{{- $volumes := print
      (include "gpuaas.volumes.common" (list . (list "backup")))
      (include "gpuaas.volumes.secret" $site.backup)
      (include "gpuaas.volumes.ca" .) | fromYamlArray }}
{{- /* Each database's URL, and never its sealing key. */}}
{{- range $site.databases }}
  {{- $source := dict "secret" (dict "name" .secret "items" (list (dict "key" "database-url" "path" "database-url"))) }}
  {{- $volumes = append $volumes (dict "name" (print "url-" .name) "path" (print "/etc/gpuaas/secrets/" .name) "sources" (list $source)) }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpuaas.metadata" $component | nindent 2 }}
data:
  backup.toml: |
    {{- include "gpuaas.settings.backup" $site | nindent 4 }}
{{- with .Values.networkPolicy }}
{{- include "gpuaas.networkPolicy" (list $component list (concat .postgres .mongodb $site.backup.egress)) }}
{{- end }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- include "gpuaas.metadata" $component | nindent 2 }}
spec:
  schedule: {{ .Values.backup.schedule | quote }}
  timeZone: Etc/UTC
  suspend: {{ .Values.restore.enabled }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 2
      # One that hangs must not hold up the next.
      activeDeadlineSeconds: 18000
      template:
        metadata:
          labels:
            {{- include "gpuaas.labels" $component | nindent 12 }}
        spec:
          restartPolicy: Never
          automountServiceAccountToken: false
          {{- include "gpuaas.pod" . | nindent 10 }}
          containers:
            - name: backup
              args: [backup, --config, /etc/gpuaas/config/backup.toml]
              {{- include "gpuaas.container" (list . ($site.backup.resources | default .Values.resources) $volumes) | nindent 14 }}
          {{- include "gpuaas.volumes" $volumes | nindent 10 }}
{{- end }}
