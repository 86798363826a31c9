version: "1.0.0"
description: vLLM's OpenAI-compatible server, with one model spread over the instance's GPUs.

parameters:
  type: object
  required: [model]
  properties:
    model:
      title: The model's name
      type: string
      pattern: ^[A-Za-z0-9][A-Za-z0-9._/-]*$
    max_model_len:
      title: The longest context, in tokens
      type: integer
      minimum: 256
      default: 8192

artifacts:
  # Put in the digest of the image that you have chosen.
  server: docker.io/vllm/vllm-openai@sha256:0000000000000000000000000000000000000000000000000000000000000000

resources:
  gpus: {min: 1, max: 8}

storage:
  models:
    description: Downloaded weights.

secrets:
  hub_token:
    description: For a model that is not public.

endpoints:
  api:
    service: server
    port: 8000
    exposure_modes: [platform_proxy, private]

execution:
  renderer: compose
  services:
    server:
      artifact: server
      args:
        - --model={{ parameters.model }}
        - --max-model-len={{ parameters.max_model_len }}
        - --tensor-parallel-size={{ instance.gpus }}
      env:
        HF_HOME: /models
        HF_TOKEN: "{{ secrets.hub_token }}"
      gpus: true
      mounts: {models: /models}
      shared_memory_mb: 16384
