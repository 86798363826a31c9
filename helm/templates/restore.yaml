{{- /* An idle pod in which to run `gpuaas restore`. It alone holds every service's secrets. */}}
{{- if .Values.restore.enabled }}
{{- $site := include "gpuaas.site" . | fromJson }}
{{- $component := list . "restore" }}
{{- $owners := set (deepCopy $site.databases) "backup" $site.backup }}
{{- $volumes := include "gpuaas.volumes.common" (list . (keys $owners | sortAlpha)) }}
{{- $egress := concat .Values.networkPolicy.postgres .Values.networkPolicy.mongodb }}
{{- range $owners }}
  {{- $volumes = print $volumes (include "gpuaas.volumes.secret" .) }}
  {{- $egress = concat $egress .egress }}
{{- end }}
{{- $volumes = fromYamlArray $volumes }}
{{- $services := list }}
{{- range $site.databases }}{{ $services = append $services . }}{{ end }}
{{- include "gpuaas.networkPolicy" (list $component list $egress) }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gpuaas.metadata" $component | nindent 2 }}
spec:
  replicas: 1
  selector:
    matchLabels:
      {{- include "gpuaas.selector" $component | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "gpuaas.labels" $component | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      {{- include "gpuaas.pod" . | nindent 6 }}
      containers:
        - name: restore
          args: [pause]
          env:
            - { name: GPUAAS_CONFIG_DIR, value: /etc/gpuaas/config }
            - { name: GPUAAS_CONFIG, value: /etc/gpuaas/config/backup.toml }
          {{- include "gpuaas.container" (list . .Values.restore.resources $volumes) | nindent 10 }}
            {{- include "gpuaas.volumes.own" (list "volumeMounts" $services) | nindent 12 }}
      {{- include "gpuaas.volumes" $volumes | nindent 6 }}
        {{- include "gpuaas.volumes.own" (list "volumes" $services) | nindent 8 }}
{{- end }}
