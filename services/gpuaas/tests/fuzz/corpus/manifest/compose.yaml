version: "1.0.0"
description: A server and its cache.
parameters:
  type: object
  required: [model]
  properties:
    model: {type: string, pattern: "^[a-z]+$"}
    size: {type: integer, minimum: 1, default: 8}
    mode: {type: string, enum: [fast, exact], default: fast}
artifacts:
  server: &image registry.example.com/team/server@sha256:0000000000000000000000000000000000000000000000000000000000000000
  cache: *image
resources:
  gpus: {min: 1, max: 8, default: 2}
storage:
  models: {description: Weights.}
secrets:
  hub_token: {required: true}
endpoints:
  api: {service: server, port: 8000, exposure_modes: [platform_proxy, private]}
execution:
  renderer: compose
  services:
    cache: {artifact: cache, memory_mb: 512}
    server:
      artifact: server
      entrypoint: /bin/serve
      args:
        - --model={{ parameters.model }}
        - --at={{ endpoints.api.base_path }} {{ instance.gpus }}
      env: {TOKEN: "{{ secrets.hub_token }}"}
      gpus: true
      mounts: {models: /var/models}
      depends_on: [cache]
