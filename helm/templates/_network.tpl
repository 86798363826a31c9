{{/*
A NetworkPolicy for one component, which denies all but these rules and DNS.
Takes [the arguments of `gpuaas.metadata`, ingress rules, egress rules].
*/}}
{{- define "gpuaas.networkPolicy" }}
{{- $component := first . }}
{{- $root := first $component }}
{{- if $root.Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "gpuaas.metadata" $component | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "gpuaas.selector" (slice $component 0 2) | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- with index . 1 }}
  ingress:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  egress:
    {{- concat (last .) $root.Values.networkPolicy.dns | uniq | toYaml | nindent 4 }}
{{- end }}
{{- end }}

{{/* One component's pods as a NetworkPolicy peer. Takes [root, component]. */}}
{{- define "gpuaas.peer" -}}
podSelector:
  matchLabels:
    {{- include "gpuaas.selector" . | nindent 4 }}
{{- end }}
