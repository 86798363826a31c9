apiVersion: v2
name: gpuaas
description: The control plane of a GPU cloud.
type: application
version: 0.1.0
appVersion: 0.1.0
# For a preStop sleep without a shell, and for matchLabelKeys in an anti-affinity.
kubeVersion: ">=1.31.0-0"
