version: 1
about: No range moves. One pool gets another gateway, and one a shorter prefix.
core: v1beta2
proxmox: v1alpha2
pools:
  - name: storage
    namespace: default
    spec: {addresses: [172.16.1.16/28], prefix: 24, gateway: 172.16.1.1}
clusters:
  - name: prod
    namespace: default
    endpoint: 10.1.0.5
    provider: proxmox
    spec:
      dnsServers: [10.0.0.53]
      ipv4Config: {addresses: [10.1.0.10-10.1.0.20], prefix: 24, gateway: 10.1.0.1, metric: 200}
    pool: storage
    control_plane: {kubeadm: 1}
    workers: {web: 1}
