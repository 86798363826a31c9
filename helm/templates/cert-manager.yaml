{{- if eq .Values.pki.provider "cert-manager" }}
{{- $site := include "gpuaas.site" . | fromJson }}
{{- /* `issuer` is the intermediate with which site-manager signs for nodes, clusters and sites. */}}
{{- range append (include "gpuaas.holders" (list . $site) | fromJsonArray) "issuer" }}
{{- $name := base . }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "gpuaas.metadata" (list $ $name) | nindent 2 }}
spec:
  secretName: {{ $.Release.Name }}-{{ $name }}-tls
  issuerRef: {{ toJson $.Values.pki.issuerRef }}
  commonName: gpuaas {{ $name }}
  privateKey:
    # The portal's TLS 1.2 needs an RSA key.
    algorithm: {{ eq . "api" | ternary "RSA" "ECDSA" }}
    encoding: PKCS8
    rotationPolicy: Always
  {{- if eq . "issuer" }}
  isCA: true
  usages: [cert sign, crl sign]
  duration: 43800h
  {{- else if eq . "api" }}
  usages: [digital signature, server auth]
  duration: 2160h
  {{- $addresses := list }}
  dnsNames:
    {{- range include "gpuaas.apiHosts" (list $ $site) | fromJsonArray }}
    {{- if regexMatch "^[0-9.]+$" . }}{{ $addresses = append $addresses . }}{{ else }}
    - {{ . }}
    {{- end }}
    {{- end }}
  {{- with $addresses }}
  ipAddresses: {{ toJson . }}
  {{- end }}
  {{- else if hasKey $site.mesh . }}
  usages: [digital signature, server auth, client auth]
  duration: 2160h
  dnsNames: [{{ . }}.gpuaas.internal]
  uris: ["spiffe://gpuaas/service/{{ . }}"]
  {{- else }}
  usages: [digital signature, client auth]
  duration: 8760h
  uris: ["spiffe://gpuaas/{{ . }}"]
  {{- end }}
{{- end }}
{{- end }}
