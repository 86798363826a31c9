{{- /*
Before any pod is replaced, a Job for each service reads its new settings and migrates its database.
The release's own objects are not there yet, or not new yet, so a hook brings its own.
*/}}
{{- if not .Values.restore.enabled }}
{{- $site := include "gpuaas.site" . | fromJson }}
{{- range $name, $service := $site.services }}
{{- $component := print "migrate-" $name }}
{{- $file := printf "/etc/gpuaas/config/%s.toml" $name }}
{{- $hasDatabase := hasKey $site.databases $name }}
{{- $volumes := print
      (include "gpuaas.volumes.common" (list $ (list $component)))
      (include "gpuaas.volumes.secret" $service) | fromYamlArray }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpuaas.metadata" (list $ $component 0) | nindent 2 }}
data:
  {{ $name }}.toml: |
    {{- include "gpuaas.settings" (list $ $site $service) | nindent 4 }}
{{- $egress := list }}
{{- if $hasDatabase }}{{ $egress = get $.Values.networkPolicy $service.store }}{{ end }}
{{- include "gpuaas.networkPolicy" (list (list $ $component 0) list $egress) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "gpuaas.metadata" (list $ $component 1) | nindent 2 }}
spec:
  backoffLimit: 1
  template:
    metadata:
      labels:
        {{- include "gpuaas.labels" (list $ $component) | nindent 8 }}
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      {{- include "gpuaas.pod" $ | nindent 6 }}
      {{ $hasDatabase | ternary "initContainers" "containers" }}:
        - name: check
          args: [serve, {{ $name }}, --config, {{ $file }}, --check]
          {{- include "gpuaas.container" (list $ $service.resources $volumes) | nindent 10 }}
            {{- include "gpuaas.volumes.own" (list "volumeMounts" (list $service)) | nindent 12 }}
      {{- if $hasDatabase }}
      containers:
        - name: migrate
          args: [migrate, {{ $name }}, --config, {{ $file }}]
          {{- include "gpuaas.container" (list $ $service.resources $volumes) | nindent 10 }}
            {{- include "gpuaas.volumes.own" (list "volumeMounts" (list $service)) | nindent 12 }}
      {{- end }}
      {{- include "gpuaas.volumes" $volumes | nindent 6 }}
        {{- include "gpuaas.volumes.own" (list "volumes" (list $service)) | nindent 8 }}
{{- end }}
{{- end }}
