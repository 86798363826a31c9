{{- $site := include "gpuaas.site" . | fromJson }}
{{- range $name, $service := $site.services }}
{{- $component := list $ $name }}
{{- $settings := include "gpuaas.settings" (list $ $site $service) }}
{{- $volumes := print
      (include "gpuaas.volumes.common" (list $ (list $name)))
      (include "gpuaas.volumes.secret" $service)
      (include "gpuaas.volumes.pki" (list $ $site $service)) | fromYamlArray }}
{{- $probe := $service.port | empty | ternary "{ path: /health, port: console, scheme: HTTPS }" "{ path: /health, port: admin }" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gpuaas.metadata" $component | nindent 2 }}
data:
  {{ $name }}.toml: |
    {{- $settings | nindent 4 }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gpuaas.metadata" $component | nindent 2 }}
automountServiceAccountToken: {{ and (eq $name "site-manager") (eq $.Values.siteStore "kubernetes") }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "gpuaas.metadata" $component | nindent 2 }}
spec:
  maxUnavailable: 1
  # A pod that waits for its database must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "gpuaas.selector" $component | nindent 6 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "gpuaas.metadata" $component | nindent 2 }}
spec:
  replicas: {{ $service.replicas }}
  # Callers look for new replicas every 10 s, and should know this one before an old one stops.
  minReadySeconds: 15
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels:
      {{- include "gpuaas.selector" $component | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "gpuaas.labels" $component | nindent 8 }}
      annotations:
        checksum/settings: {{ sha256sum $settings | quote }}
    spec:
      serviceAccountName: {{ $.Release.Name }}-{{ $name }}
      # A service takes up to 13 s to stop.
      terminationGracePeriodSeconds: {{ add $.Values.drainSeconds 20 }}
      {{- include "gpuaas.pod" $ | nindent 6 }}
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              # Within one revision, so that an upgrade needs no spare node.
              matchLabelKeys: [pod-template-hash]
              labelSelector:
                matchLabels:
                  {{- include "gpuaas.selector" $component | nindent 18 }}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: {{ eq $.Values.scheduling.zones "required" | ternary "DoNotSchedule" "ScheduleAnyway" }}
          # A lost zone's nodes are tainted, and so do not count.
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "gpuaas.selector" $component | nindent 14 }}
      containers:
        - name: {{ $name }}
          args: [serve, {{ $name }}, --config, /etc/gpuaas/config/{{ $name }}.toml]
          {{- if eq $name "baremetal-manager" }}
          # Its replicas forward to the one that holds an agent's stream.
          env:
            - { name: POD_IP, valueFrom: { fieldRef: { fieldPath: status.podIP } } }
            - { name: GPUAAS__AGENTS__ADVERTISE, value: "$(POD_IP):{{ $service.port }}" }
          {{- end }}
          ports:
            {{- with $service.port }}
            - { name: grpc, containerPort: {{ . }} }
            - { name: admin, containerPort: {{ add . 100 }} }
            {{- end }}
            {{- range $service.listeners }}
            - { name: {{ .name }}, containerPort: {{ .containerPort }} }
            {{- end }}
          # It opens no port until its database answers.
          startupProbe: { httpGet: {{ $probe }}, periodSeconds: 2, failureThreshold: 300 }
          readinessProbe: { httpGet: {{ $probe }}, periodSeconds: 5, timeoutSeconds: 3 }
          livenessProbe: { httpGet: {{ $probe }}, periodSeconds: 10, timeoutSeconds: 5, failureThreshold: 6 }
          {{- if $service.listeners }}
          # Peers hear from the service that it stops. A load balancer has to notice.
          lifecycle:
            preStop: { sleep: { seconds: {{ $.Values.drainSeconds }} } }
          {{- end }}
          {{- include "gpuaas.container" (list $ $service.resources $volumes) | nindent 10 }}
            {{- include "gpuaas.volumes.own" (list "volumeMounts" (list $service)) | nindent 12 }}
      {{- include "gpuaas.volumes" $volumes | nindent 6 }}
        {{- include "gpuaas.volumes.own" (list "volumes" (list $service)) | nindent 8 }}
{{- end }}
