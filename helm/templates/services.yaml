{{- $site := include "gpuaas.site" . | fromJson }}
{{- range $site.mesh }}
---
# Headless, since callers watch each replica's health and take turns themselves.
apiVersion: v1
kind: Service
metadata:
  {{- include "gpuaas.metadata" (list $ .name) | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "gpuaas.selector" (list $ .name) | nindent 4 }}
  ports:
    - { name: grpc, port: {{ .port }} }
    - { name: admin, port: {{ add .port 100 }} }
{{- end }}

{{- range $site.listeners }}
{{- $component := list $ (print "to-" .name) }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "gpuaas.metadata" $component | nindent 2 }}
  {{- with .annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- if eq .expose "LoadBalancer" }}
  type: LoadBalancer
  # Keeps the caller's address, for the audit log, the limits on guesses and `from`.
  externalTrafficPolicy: Local
  {{- end }}
  selector:
    {{- include "gpuaas.selector" (list $ .service) | nindent 4 }}
  ports:
    - { name: tls, port: {{ .port }}, targetPort: {{ .name }} }
{{- if eq .expose "Ingress" }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "gpuaas.metadata" $component | nindent 2 }}
  annotations: {{ toJson $.Values.ingress.annotations }}
spec:
  {{- with $.Values.ingress.className }}
  ingressClassName: {{ . | quote }}
  {{- end }}
  {{- $host := .serverName | default .host | quote }}
  tls:
    - hosts: [{{ $host }}]
  rules:
    - host: {{ $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: { name: {{ $.Release.Name }}-to-{{ .name }}, port: { name: tls } }
{{- end }}
{{- end }}
