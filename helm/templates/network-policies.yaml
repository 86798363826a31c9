{{- $site := include "gpuaas.site" . | fromJson }}
{{- $rules := .Values.networkPolicy }}
{{- range $name, $service := $site.services }}
  {{- $ingress := list }}
  {{- $egress := list }}

  {{- /* The call graph, from both ends. */}}
  {{- $callers := list }}
  {{- range $site.mesh }}
    {{- $peer := include "gpuaas.peer" (list $ .name) | fromYaml }}
    {{- if has $name .calls }}{{ $callers = append $callers $peer }}{{ end }}
    {{- if has .name $service.calls }}
      {{- $egress = append $egress (dict "to" (list $peer) "ports" (list (dict "port" .port))) }}
    {{- end }}
  {{- end }}
  {{- with $callers }}
    {{- $ingress = append $ingress (dict "from" . "ports" (list (dict "port" $service.port))) }}
  {{- end }}

  {{- if and $service.port $rules.scrapers }}
    {{- $ingress = append $ingress (dict "from" $rules.scrapers "ports" (list (dict "port" (add $service.port 100)))) }}
  {{- end }}
  {{- range $service.listeners }}
    {{- $rule := dict "ports" (list (dict "port" .containerPort)) }}
    {{- with .from }}{{ $_ := set $rule "from" . }}{{ end }}
    {{- $ingress = append $ingress $rule }}
  {{- end }}

  {{- /* The console is a client of the token-only listener. */}}
  {{- if $site.listeners.console }}
    {{- $ports := list (dict "port" $site.listeners.tokens.containerPort) }}
    {{- if eq $name "edge" }}
      {{- $ingress = append $ingress (dict "from" (list (include "gpuaas.peer" (list $ "console") | fromYaml)) "ports" $ports) }}
    {{- else if eq $name "console" }}
      {{- $egress = append $egress (dict "to" (list (include "gpuaas.peer" (list $ "edge") | fromYaml)) "ports" $ports) }}
    {{- end }}
  {{- end }}

  {{- with $service.store }}{{ $egress = concat $egress (get $rules .) }}{{ end }}
  {{- if and (eq $name "site-manager") (eq $.Values.siteStore "kubernetes") }}
    {{- $egress = concat $egress $rules.kubernetesApi }}
  {{- end }}
  {{- include "gpuaas.networkPolicy" (list (list $ $name) $ingress (concat $egress $service.egress $rules.telemetry)) }}
{{- end }}
