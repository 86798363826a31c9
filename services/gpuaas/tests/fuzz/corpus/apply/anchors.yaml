name: lab
nodes:
  - &first {name: a, flavor: &gpu h100-8, count: 1024, labels: &labels {team: "speech"}}
  - <<: *first
    name: b
    ssh_keys: ["ssh-ed25519 AAAA ada@example.com"]
clusters:
  - {name: hpc, kind: slurm, flavor: *gpu, workers: 0x10, control_planes: 3, labels: *labels}
