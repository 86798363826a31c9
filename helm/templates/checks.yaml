{{- /* Renders nothing. It finds the mistakes that values.schema.json cannot. */}}
{{- $site := include "gpuaas.site" . | fromJson }}

{{- /* What has no default. The schema must pass the defaults, or `helm lint` would fail. */}}
{{- $needed := list
      "image.repository"
      "services.orbiter-auth.settings.identity"
      "services.baremetal-manager.settings.maas"
      "services.network-manager.settings.ndfc" }}
{{- range $site.listeners }}
  {{- if hasKey . "host" }}{{ $needed = append $needed (printf "listeners.%s.host" .name) }}{{ end }}
{{- end }}
{{- if $site.listeners.discovery }}{{ $needed = append $needed "services.baremetal-manager.settings.discovery" }}{{ end }}
{{- if .Values.backup.enabled }}{{ $needed = append $needed "backup.settings.bucket" }}{{ end }}
{{- $missing := list }}
{{- range $needed }}
  {{- $value := $.Values }}
  {{- range splitList "." . }}{{ $value = index $value . }}{{ end }}
  {{- if not $value }}{{ $missing = append $missing . }}{{ end }}
{{- end }}
{{- with $missing }}
  {{- fail (printf "set %s, as values.example.yaml does" (join ", " .)) }}
{{- end }}

{{- /*
The Secrets. `helm template` sees none, and one that does not exist yet is passed over. No message
quotes their contents.
*/}}
{{- $files := dict }}
{{- range $site.services }}{{ $_ := set $files .name (include "gpuaas.settings" (list $ $site .)) }}{{ end }}
{{- $owners := deepCopy $site.services }}
{{- if .Values.backup.enabled }}
  {{- $_ := set $owners "backup" $site.backup }}
  {{- $_ := set $files "backup" (include "gpuaas.settings.backup" $site) }}
{{- end }}

{{- $secure := dict
      "postgres" (list "[?&]sslmode=verify-(full|ca)(&|$)" "sslmode=verify-full")
      "mongodb" (list "(?i)[?&](tls|ssl)=true(&|$)" "tls=true")
      "redis" (list "^rediss://" "rediss://") }}
{{- $taken := dict }}
{{- range $name, $owner := $owners }}
  {{- with get $taken $owner.secret }}
    {{- fail (printf "%s and %s share the Secret %s; give each its own" . $name $owner.secret) }}
  {{- end }}
  {{- $_ := set $taken $owner.secret $name }}

  {{- with lookup "v1" "Secret" $.Release.Namespace $owner.secret }}
    {{- $data := .data | default dict }}
    {{- range regexFindAll (printf "/etc/gpuaas/secrets/%s/[^\"]+" $name) (get $files $name) -1 }}
      {{- if not (hasKey $data (base .)) }}
        {{- fail (printf "the Secret %s lacks the key %s" $owner.secret (base .)) }}
      {{- end }}
    {{- end }}

    {{- with $owner.store }}
      {{- $key := eq . "redis" | ternary "redis-url" "database-url" }}
      {{- $url := get $data $key | b64dec | trimPrefix "\ufeff" | trim }}
      {{- $tls := get $secure . }}
      {{- if or (not (regexMatch (first $tls) $url)) (regexMatch "(?i)#insecure|tls(Insecure|AllowInvalid[a-z]+)=true" $url) }}
        {{- fail (printf "%s in the Secret %s must use TLS and verify the server, with %s" $key $owner.secret (last $tls)) }}
      {{- end }}
      {{- with regexFind "^[a-z+]+://[^:@/]+:[^@]*@[^/]+" $url }}
        {{- $account := regexReplaceAll ":[^:@/]*@" . "@" }}
        {{- with get $taken $account }}
          {{- fail (printf "%s and %s log in to their store as the same user; give each its own" . $name) }}
        {{- end }}
        {{- $_ := set $taken $account $name }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
