{{/* What every pod's spec has. Takes the root. */}}
{{- define "gpuaas.pod" -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: { type: RuntimeDefault }
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ . | quote }}
  {{- end }}
{{- end }}
{{- with .Values.scheduling.nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with .Values.scheduling.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- with .Values.scheduling.priorityClassName }}
priorityClassName: {{ . | quote }}
{{- end }}
{{- /* Last, so that a Deployment can add to it. */}}
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - { key: kubernetes.io/os, operator: In, values: [linux] }
            {{- range .Values.scheduling.gpuNodeLabels }}
            - { key: {{ . | quote }}, operator: DoesNotExist }
            {{- end }}
{{- end }}

{{/* What every container has. Takes [root, resources, volumes as `gpuaas.volumes` lists them]. */}}
{{- define "gpuaas.container" -}}
{{- $root := first . -}}
{{- with $root.Values.image -}}
{{- if .digest -}}
image: {{ printf "%s@%s" .repository .digest | quote }}
{{- else -}}
image: {{ printf "%s:%s" .repository (.tag | default $root.Chart.AppVersion) | quote }}
{{- end }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
resources: {{ toJson (index . 1) }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
volumeMounts:
  {{- range last . }}
  - { name: {{ .name }}, mountPath: {{ .path }}, readOnly: {{ not .emptyDir }} }
  {{- end }}
{{- end }}

{{/* A pod's `volumes`. Takes a list of {name, path} with `sources` to project, or with `emptyDir`. */}}
{{- define "gpuaas.volumes" -}}
volumes:
  {{- range . }}
  - name: {{ .name }}
    {{- if .emptyDir }}
    emptyDir: {{ toJson .emptyDir }}
    {{- else }}
    projected:
      defaultMode: 0440
      sources:
        {{- range .sources }}
        - {{ toJson . }}
        {{- end }}
    {{- end }}
  {{- end }}
{{- end }}

{{/* The templates below each write entries of that list. */}}

{{/* Settings, and what all pods share. Takes [root, the components whose ConfigMaps to mount]. */}}
{{- define "gpuaas.volumes.common" }}
{{- $root := first . }}
- name: config
  path: /etc/gpuaas/config
  sources:
    {{- range last . }}
    - configMap: { name: {{ $root.Release.Name }}-{{ . }} }
    {{- end }}
{{- with $root.Values.stores.caConfigMap }}
- name: stores
  path: /etc/gpuaas/stores
  sources: [{ configMap: { name: {{ . | quote }}, items: [{ key: ca.pem, path: ca.pem }] } }]
{{- end }}
{{- with $root.Values.sentry.secret }}
- name: sentry
  path: /etc/gpuaas/sentry
  sources: [{ secret: { name: {{ . | quote }}, items: [{ key: dsn, path: dsn }] } }]
{{- end }}
{{- end }}

{{/* A service's or the backup's own Secret. The edge may need none. */}}
{{- define "gpuaas.volumes.secret" }}
- name: secrets-{{ .name }}
  path: /etc/gpuaas/secrets/{{ .name }}
  sources: [{ secret: { name: {{ .secret | quote }}, optional: {{ and (eq .name "edge") (not .store) }} } }]
{{- end }}

{{/* For the files that a job writes. */}}
{{- define "gpuaas.volumes.tmp" }}
- { name: tmp, path: /tmp, emptyDir: { medium: Memory, sizeLimit: 16Mi } }
{{- end }}

{{/* A service's `pki_dir`. Takes [root, site, service]. */}}
{{- define "gpuaas.volumes.pki" }}
{{- $root := first . }}
{{- $site := index . 1 }}
{{- $service := last . }}
{{- $prefix := $root.Release.Name }}
- name: pki-{{ $service.name }}
  path: /etc/gpuaas/pki/{{ $service.name }}
  sources:
    {{- if $service.port }}
    {{- include "gpuaas.source.pair" (list (printf "%s-%s-tls" $prefix $service.name) $service.name) }}
    {{- end }}
    {{- /* The console trusts what the edge trusts. */}}
    - secret:
        name: {{ $prefix }}-{{ $service.port | empty | ternary "edge" $service.name }}-tls
        items: [{ key: ca.crt, path: ca.pem }]
    {{- range $service.listeners }}
    {{- if or .tlsSecret (eq .name "api") }}
    {{- include "gpuaas.source.pair" (list (.tlsSecret | default (printf "%s-api-tls" $prefix)) .name) }}
    {{- end }}
    {{- end }}
    {{- if eq $service.name "site-manager" }}
    {{- if eq $root.Values.pki.provider "cert-manager" }}
    {{- include "gpuaas.source.pair" (list (printf "%s-issuer-tls" $prefix) "issuer") }}
    {{- else if $root.Values.pki.onlineRoot }}
    - secret: { name: {{ $prefix }}-ca, optional: true, items: [{ key: ca.key, path: ca.key }] }
    {{- end }}
    {{- end }}
{{- end }}

{{/* Takes [Secret, NAME], and projects NAME.pem and NAME.key. */}}
{{- define "gpuaas.source.pair" }}
    - secret:
        name: {{ first . | quote }}
        items: [{ key: tls.crt, path: {{ last . }}.pem }, { key: tls.key, path: {{ last . }}.key }]
{{- end }}

{{/* The CA's files, as a backup saves them. Takes the root. */}}
{{- define "gpuaas.volumes.ca" }}
- name: ca
  path: /etc/gpuaas/pki/ca
  sources:
    {{- if eq .Values.pki.provider "internal" }}
    - secret: { name: {{ .Release.Name }}-ca, optional: true }
    {{- else }}
    {{- include "gpuaas.source.pair" (list (printf "%s-issuer-tls" .Release.Name) "issuer") }}
    - secret: { name: {{ .Release.Name }}-issuer-tls, items: [{ key: ca.crt, path: ca.pem }] }
    {{- end }}
{{- end }}

{{/*
The `volumeMounts` or the `volumes` that the values give some services, to follow ours. Takes [which, services].
Each gets its service's name, since a pod may have those of several.
*/}}
{{- define "gpuaas.volumes.own" }}
{{- $paths := list }}
{{- range $service := last . }}
  {{- range get $service (first $) | default list }}
    {{- if not (has .mountPath $paths) }}
- {{ set (deepCopy .) "name" (print $service.name "-" .name) | toJson }}
    {{- end }}
    {{- with .mountPath }}{{ $paths = append $paths . }}{{ end }}
  {{- end }}
{{- end }}
{{- end }}
