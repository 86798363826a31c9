{{/* The holders of certificates, as `gpuaas pki` names them, in a JSON list. Takes [root, site]. */}}
{{- define "gpuaas.holders" -}}
  {{- $site := last . }}
  {{- $holders := append (keys $site.mesh | sortAlpha) "portal" }}
  {{- if not $site.listeners.api.tlsSecret }}{{ $holders = append $holders "api" }}{{ end }}
  {{- range (first .).Values.pki.clients }}{{ $holders = append $holders (print "client/" .) }}{{ end }}
  {{- toJson $holders }}
{{- end }}

{{/*
What a run of `gpuaas pki secrets` may do. Only the hook gets at the CA's own Secret.
Takes [the arguments of `gpuaas.metadata`, site].
*/}}
{{- define "gpuaas.certificates.access" }}
{{- $component := first . }}
{{- $root := first $component }}
{{- $name := printf "%s-%s" $root.Release.Name (index $component 1) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gpuaas.metadata" $component | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "gpuaas.metadata" $component | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get, create, patch]
    resourceNames:
      {{- if eq (len $component) 3 }}
      - {{ $root.Release.Name }}-ca
      {{- end }}
      {{- range include "gpuaas.holders" (list $root (last .)) | fromJsonArray }}
      - {{ $root.Release.Name }}-{{ base . }}-tls
      {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "gpuaas.metadata" $component | nindent 2 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }} }
subjects:
  - { kind: ServiceAccount, name: {{ $name }}, namespace: {{ $root.Release.Namespace | quote }} }
{{- with $root.Values.networkPolicy }}
{{- include "gpuaas.networkPolicy" (list $component list (concat .postgres .kubernetesApi)) }}
{{- end }}
{{- end }}

{{/* The spec of such a Job. Takes [root, site, component, the component of its ConfigMap, flags]. */}}
{{- define "gpuaas.certificates.job" -}}
{{- $root := first . -}}
{{- $site := index . 1 -}}
{{- $component := index . 2 -}}
{{- $volumes := print
      (include "gpuaas.volumes.common" (list $root (list (index . 3))))
      (include "gpuaas.volumes.secret" (get $site.mesh "site-manager"))
      (include "gpuaas.volumes.tmp" .) | fromYamlArray -}}
backoffLimit: 2
activeDeadlineSeconds: 600
template:
  metadata:
    labels:
      {{- include "gpuaas.labels" (list $root $component) | nindent 6 }}
  spec:
    restartPolicy: Never
    serviceAccountName: {{ $root.Release.Name }}-{{ $component }}
    {{- include "gpuaas.pod" $root | nindent 4 }}
    containers:
      - name: certificates
        args:
          - pki
          - secrets
          - --config=/etc/gpuaas/config/site-manager.toml
          - --prefix={{ $root.Release.Name }}
          {{- range last . }}
          - {{ . }}
          {{- end }}
          {{- range include "gpuaas.apiHosts" (list $root $site) | fromJsonArray }}
          - --host={{ . }}
          {{- end }}
          {{- range include "gpuaas.holders" (list $root $site) | fromJsonArray }}
          - {{ . }}
          {{- end }}
        {{- include "gpuaas.container" (list $root $root.Values.resources $volumes) | nindent 8 }}
    {{- include "gpuaas.volumes" $volumes | nindent 4 }}
{{- end }}
