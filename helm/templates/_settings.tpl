{{/*
The settings' files. A service's paths all carry its name, so that a restore's pod can hold them all.
*/}}

{{/* A service's whole file. Takes [root, site, service]. */}}
{{- define "gpuaas.settings" -}}
  {{- $root := first . }}
  {{- $service := last . }}
  {{- $ours := include (print "gpuaas.settings." $service.name) (dict "root" $root "site" (index . 1)) | fromYaml }}
  {{- if $service.port }}
    {{- $_ := merge $ours (include "gpuaas.settings.shared" . | fromYaml) }}
  {{- end }}
  {{- include "gpuaas.file" (list $service $ours) }}
{{- end }}

{{- define "gpuaas.settings.shared" -}}
{{- $root := first . }}
{{- $site := index . 1 }}
{{- $service := last . }}
mesh:
  production: true
  listen: 0.0.0.0:{{ $service.port }}
  admin_listen: 0.0.0.0:{{ add $service.port 100 }}
  pki_dir: /etc/gpuaas/pki/{{ $service.name }}
  renew: {{ eq $root.Values.pki.provider "internal" }}
  log: {{ $root.Values.log | quote }}
  {{- if $root.Values.sentry.secret }}
  sentry_dsn: { from_file: /etc/gpuaas/sentry/dsn }
  {{- end }}
  peers:
    {{- range $service.calls }}
    {{ replace "-" "_" . }}: {{ include "gpuaas.dnsName" (list $root .) }}:{{ (get $site.mesh .).port }}
    {{- end }}
{{- if hasKey $site.databases $service.name }}
database:
  url: { from_file: $SECRETS/database-url }
  sealing_key: { from_file: $SECRETS/sealing-key }
{{- end }}
{{- end }}

{{- define "gpuaas.settings.edge" -}}
api:
  listen: 0.0.0.0:{{ .site.listeners.api.containerPort }}
  {{- with .site.listeners.tokens }}
  token_only_listen: 0.0.0.0:{{ .containerPort }}
  {{- end }}
{{- with .site.listeners.apps }}
ingress:
  listen: 0.0.0.0:{{ .containerPort }}
  certificate: /etc/gpuaas/pki/edge/apps.pem
  key: /etc/gpuaas/pki/edge/apps.key
{{- end }}
{{- if .site.services.edge.store }}
redis:
  url: { from_file: $SECRETS/redis-url }
  {{- if .root.Values.stores.caConfigMap }}
  ca_file: /etc/gpuaas/stores/ca.pem
  {{- end }}
{{- end }}
{{- end }}

{{- define "gpuaas.settings.orbiter-auth" -}}
tokens:
  base_url: {{ include "gpuaas.url" .site.listeners.api }}
{{- end }}

{{- define "gpuaas.settings.baremetal-manager" -}}
{{- $port := (get .site.mesh "baremetal-manager").port }}
agents:
  listen: 0.0.0.0:{{ .site.listeners.agents.containerPort }}
  endpoint: "{{ .site.listeners.agents.host }}:{{ .site.listeners.agents.port }}"
  # A replica's pod replaces this with its own address.
  advertise: {{ include "gpuaas.dnsName" (list .root "baremetal-manager") }}:{{ $port }}
{{- with .site.listeners.discovery }}
discovery:
  listen: 0.0.0.0:{{ .containerPort }}
  clients: [prometheus]
{{- end }}
{{- end }}

{{- define "gpuaas.settings.compass-orchestrator" -}}
agents:
  listen: 0.0.0.0:{{ .site.listeners.clusters.containerPort }}
  endpoint: "{{ .site.listeners.clusters.host }}:{{ .site.listeners.clusters.port }}"
{{- with .site.listeners.apps }}
apps:
  ingress_url: {{ include "gpuaas.url" . | replace "*" "{instance_id}" | quote }}
{{- end }}
{{- end }}

{{- define "gpuaas.settings.alert-relay" -}}
{{- with .site.listeners.alerts }}
intake:
  listen: 0.0.0.0:{{ .containerPort }}
  clients: [prometheus, alertmanager]
{{- end }}
{{- end }}

{{- define "gpuaas.settings.site-manager" -}}
sites:
  listen: 0.0.0.0:{{ .site.listeners.sites.containerPort }}
  hosts: [{{ .site.listeners.sites.host | quote }}, {{ include "gpuaas.dnsName" (list .root "to-sites") }}]
  store: {{ .root.Values.siteStore }}
  {{- if .site.listeners.sites.tlsSecret }}
  certificate: /etc/gpuaas/pki/site-manager/sites.pem
  key: /etc/gpuaas/pki/site-manager/sites.key
  {{- end }}
kubernetes:
  namespace: {{ .root.Release.Namespace | quote }}
{{- end }}

{{- define "gpuaas.settings.network-manager" }}{{ end }}
{{- define "gpuaas.settings.storage-plugin" }}{{ end }}
{{- define "gpuaas.settings.orbiter-metering" }}{{ end }}

{{- define "gpuaas.settings.console" -}}
production: true
listen: 0.0.0.0:{{ .site.listeners.console.containerPort }}
url: {{ include "gpuaas.url" .site.listeners.console }}
log: {{ .root.Values.log | quote }}
{{- if .root.Values.sentry.secret }}
sentry_dsn: { from_file: /etc/gpuaas/sentry/dsn }
{{- end }}
tls:
  certificate: /etc/gpuaas/pki/console/console.pem
  key: /etc/gpuaas/pki/console/console.key
api:
  {{- if .site.listeners.api.tlsSecret }}
  # Your own certificate lacks the name inside the cluster.
  url: {{ include "gpuaas.url" .site.listeners.tokens }}
  {{- else }}
  url: https://{{ include "gpuaas.dnsName" (list .root "to-tokens") }}:{{ .site.listeners.tokens.port }}
  ca_file: /etc/gpuaas/pki/console/ca.pem
  {{- end }}
cookies:
  sealing_key: { from_file: $SECRETS/sealing-key }
{{- end }}

{{/* backup.toml. Takes the site. */}}
{{- define "gpuaas.settings.backup" -}}
  {{- $databases := dict }}
  {{- range .databases }}
    {{- $_ := set $databases .name (dict "from_file" (printf "/etc/gpuaas/secrets/%s/database-url" .name)) }}
  {{- end }}
  {{- $ours := dict "key" (dict "from_file" "$SECRETS/key") "pki_dirs" (list "/etc/gpuaas/pki/ca") "databases" $databases }}
  {{- include "gpuaas.file" (list .backup $ours) }}
{{- end }}

{{/* An owner's settings laid over ours, as TOML. Takes [service or backup, ours]. */}}
{{- define "gpuaas.file" -}}
  {{- $owner := first . }}
  {{- $settings := mergeOverwrite (last .) (deepCopy $owner.settings) }}
  {{- $lines := list }}
  {{- range $key, $value := $settings }}
    {{- if not (kindIs "map" $value) }}{{ $lines = append $lines (include "gpuaas.toml.pair" (list $key $value)) }}{{ end }}
  {{- end }}
  {{- range $section, $table := $settings }}
    {{- if kindIs "map" $table }}
      {{- $lines = append $lines (printf "\n[%s]" $section) }}
      {{- range $key, $value := $table }}{{ $lines = append $lines (include "gpuaas.toml.pair" (list $key $value)) }}{{ end }}
    {{- end }}
  {{- end }}
  {{- join "\n" $lines | trim | replace "\"$SECRETS/" (printf "\"/etc/gpuaas/secrets/%s/" $owner.name) }}
{{- end }}

{{/* Takes [key, value]. Helm's toToml would write every number as a float. */}}
{{- define "gpuaas.toml.pair" -}}
  {{- $key := first . }}
  {{- regexMatch "^[A-Za-z0-9_-]+$" $key | ternary $key (toJson $key) }} = {{ include "gpuaas.toml.value" (last .) }}
{{- end }}

{{- define "gpuaas.toml.value" -}}
  {{- $parts := list }}
  {{- if kindIs "map" . }}
    {{- range $key, $value := . }}{{ $parts = append $parts (include "gpuaas.toml.pair" (list $key $value)) }}{{ end }}
    {{- printf "{ %s }" (join ", " $parts) }}
  {{- else if kindIs "slice" . }}
    {{- range . }}{{ $parts = append $parts (include "gpuaas.toml.value" .) }}{{ end }}
    {{- printf "[%s]" (join ", " $parts) }}
  {{- else }}
    {{- toRawJson . }}
  {{- end }}
{{- end }}
