# Hands every alert to alert-relay, which attributes, silences and routes it. See docs/alerts.md.

route:
  receiver: gpuaas
  # A notification repeats its whole group, so groups are kept small.
  group_by: [alertname, machine_id]
  group_wait: 1s
  group_interval: 10s
  repeat_interval: 4h
  routes:
    # Well within alert-relay's `intake.silence`.
    - matchers: [alertname = Watchdog]
      repeat_interval: 1m

receivers:
  - name: gpuaas
    webhook_configs:
      # alert-relay's `intake.listen`.
      - url: https://alert-relay:8032/alertmanager
        send_resolved: true
        max_alerts: 0
        http_config:
          follow_redirects: false
          # From `gpuaas pki issue client/alertmanager`, and renewed by `gpuaas pki keep`.
          tls_config:
            ca_file: /etc/alertmanager/pki/ca.pem
            cert_file: /etc/alertmanager/pki/alertmanager.pem
            key_file: /etc/alertmanager/pki/alertmanager.key
            server_name: alert-relay.gpuaas.internal
