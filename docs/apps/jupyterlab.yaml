version: "1.0.0"
description: JupyterLab with PyTorch. The ingress does the login.

parameters:
  type: object
  properties:
    start_page:
      title: What opens first
      enum: [/lab, /tree]
      default: /lab

artifacts:
  # Put in the digest of the image that you have chosen.
  lab: quay.io/jupyter/pytorch-notebook@sha256:0000000000000000000000000000000000000000000000000000000000000000

resources:
  gpus: {min: 0, max: 8, default: 1}

storage:
  work:
    description: Notebooks. Give it a volume, so that they outlive the node.

endpoints:
  lab:
    service: lab
    port: 8888
    exposure_modes: [platform_proxy]
    proxy: {base_url_mode: platform_path}

execution:
  renderer: container
  services:
    lab:
      artifact: lab
      args:
        - start-notebook.py
        - --ServerApp.base_url={{ endpoints.lab.base_path }}
        - --ServerApp.default_url={{ parameters.start_page }}
        - --ServerApp.allow_remote_access=True
        - --IdentityProvider.token=
      gpus: true
      mounts: {work: /home/jovyan/work}
      shared_memory_mb: 16384
