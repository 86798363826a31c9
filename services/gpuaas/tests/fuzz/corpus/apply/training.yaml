name: training
tenant: acme
project: lab
networks:
  - name: research
    cidr: 10.20.0.0/16
    egress_nat: true
volumes:
  - name: data
    size: 2TB
nodes:
  - name: loader
    flavor: cpu-32
    count: 2
    network: research
    labels: {team: speech}
    user_data: |
      #cloud-config
      packages: [git]
clusters:
  - name: train
    flavor: h100-8
    workers: 4
    control_plane_flavor: cpu-32
    network: research
