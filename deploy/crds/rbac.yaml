# All that site-manager may do in a cluster. For another namespace, replace every `csm`.
apiVersion: v1
kind: Namespace
metadata:
  name: csm
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: site-manager
  namespace: csm
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: site-manager
  namespace: csm
rules:
  - apiGroups: [forge.nvidia.io]
    resources: [sites]
    verbs: [create, get, list, patch, delete]
  - apiGroups: [forge.nvidia.io]
    resources: [sites/status]
    verbs: [update]
  # The namespace's uid tells this cluster from another, where every site would look deleted.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [csm]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: site-manager
  namespace: csm
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: site-manager
subjects:
  - kind: ServiceAccount
    name: site-manager
    namespace: csm
