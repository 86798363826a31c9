{{- if eq .Values.siteStore "kubernetes" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "gpuaas.metadata" (list . "site-manager") | nindent 2 }}
rules:
  - { apiGroups: [forge.nvidia.io], resources: [sites], verbs: [create, get, list, patch, delete] }
  - { apiGroups: [forge.nvidia.io], resources: [sites/status], verbs: [update] }
  # The namespace's uid tells this cluster from another, where every site would look deleted.
  - { apiGroups: [""], resources: [namespaces], resourceNames: [{{ .Release.Namespace | quote }}], verbs: [get] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "gpuaas.metadata" (list . "site-manager") | nindent 2 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}-site-manager }
subjects:
  - { kind: ServiceAccount, name: {{ .Release.Name }}-site-manager, namespace: {{ .Release.Namespace | quote }} }
{{- end }}
