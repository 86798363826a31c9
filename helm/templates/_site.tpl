{{/*
Joins the values with files/topology.yaml. Every template starts from this, as `$site`.

  services    those that run, each with its `name`, `port`, `store`, `calls`, `listeners` and values
  mesh        the same without the console
  databases   those of them that have a database
  listeners   those that are enabled, each with its `name`, `service`, `containerPort` and values
*/}}
{{- define "gpuaas.site" -}}
  {{- $topology := .Files.Get "files/topology.yaml" | fromYaml }}
  {{- $listeners := dict }}
  {{- range $name, $facts := $topology.listeners }}
    {{- $values := deepCopy (get $.Values.listeners $name) }}
    {{- if $values.enabled }}
      {{- $_ := merge $values (omit $facts "port") (dict "name" $name "containerPort" $facts.port) }}
      {{- if eq $values.expose "Ingress" }}{{ $_ := set $values "port" 443 }}{{ end }}
      {{- $_ := set $listeners $name $values }}
    {{- end }}
  {{- end }}

  {{- $known := $topology.services }}
  {{- if $listeners.console }}{{ $_ := set $known "console" (dict "calls" list) }}{{ end }}
  {{- $services := dict }}
  {{- $databases := dict }}
  {{- range $name, $facts := $known }}
    {{- $own := list }}
    {{- range $listeners }}{{ if eq .service $name }}{{ $own = append $own . }}{{ end }}{{ end }}
    {{- $defaults := dict "secret" (printf "%s-%s" $.Release.Name $name) "replicas" $.Values.replicas "resources" $.Values.resources }}
    {{- $service := merge (dict "name" $name "listeners" $own) $facts (deepCopy (get $.Values.services $name)) (deepCopy $defaults) }}
    {{- if and (eq $name "edge") (not $.Values.stores.redis) }}{{ $_ := unset $service "store" }}{{ end }}
    {{- $_ := set $services $name $service }}
    {{- if has $service.store (list "postgres" "mongodb") }}{{ $_ := set $databases $name $service }}{{ end }}
  {{- end }}

  {{- $backup := merge (deepCopy .Values.backup) (dict "name" "backup" "secret" (printf "%s-backup" .Release.Name)) }}
  {{- toJson (dict "services" $services "mesh" (omit $services "console") "databases" $databases "listeners" $listeners "backup" $backup) }}
{{- end }}

{{/* Takes [root, component]. */}}
{{- define "gpuaas.selector" -}}
{{- $root := first . -}}
app.kubernetes.io/name: gpuaas
app.kubernetes.io/instance: {{ $root.Release.Name | quote }}
{{- with last . }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end }}

{{/* Takes [root, component]. */}}
{{- define "gpuaas.labels" -}}
{{- $root := first . -}}
{{ include "gpuaas.selector" . }}
app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end }}

{{/* An object named RELEASE-COMPONENT. Takes [root, component], and for a hook its weight too. */}}
{{- define "gpuaas.metadata" -}}
{{- $root := first . -}}
{{- $component := index . 1 -}}
name: {{ $root.Release.Name }}-{{ $component }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "gpuaas.labels" (list $root $component) | nindent 2 }}
{{- if eq (len .) 3 }}
annotations:
  helm.sh/hook: pre-install,pre-upgrade
  helm.sh/hook-weight: {{ last . | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- end }}

{{/* The name of one of our Services in the cluster's DNS. Takes [root, component]. */}}
{{- define "gpuaas.dnsName" -}}
{{ (first .).Release.Name }}-{{ last . }}.{{ (first .).Release.Namespace }}.svc
{{- end }}

{{/* Takes a listener. */}}
{{- define "gpuaas.url" -}}
https://{{ .host }}{{ if ne (int .port) 443 }}:{{ .port }}{{ end }}
{{- end }}

{{/* The names in the API's certificate, as a JSON list. Takes [root, site]. */}}
{{- define "gpuaas.apiHosts" -}}
  {{- $root := first . }}
  {{- $hosts := list }}
  {{- range pick (last .).listeners "api" "tokens" }}
    {{- $hosts = concat $hosts (list .host (include "gpuaas.dnsName" (list $root (print "to-" .name)))) }}
  {{- end }}
  {{- $hosts | compact | uniq | toJson }}
{{- end }}
