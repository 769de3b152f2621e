version: 1
about: As pool-move, with one machine for each kind of owner, and one address to spare.
core: v1beta1
proxmox: v1alpha1
pools:
  - name: nodes
    spec: {addresses: [10.129.241.30-10.129.241.33], prefix: 23, gateway: 10.129.241.254}
clusters:
  - name: prod
    namespace: default
    endpoint: 10.129.241.10
    provider: proxmox
    spec:
      dnsServers: [10.0.0.53]
      ipv4Config: {addresses: [10.1.0.10-10.1.0.20], prefix: 24, gateway: 10.1.0.1}
    pool: nodes
    control_plane: {kubeadm: 1}
    workers: {web: 1}
  - name: test
    namespace: test
    endpoint: 10.129.241.11
    provider: proxmox
    spec:
      dnsServers: [10.0.0.53]
      ipv4Config: {addresses: [10.2.0.10-10.2.0.20], prefix: 24, gateway: 10.2.0.1}
    pool: nodes
    control_plane: {talos: 1}
