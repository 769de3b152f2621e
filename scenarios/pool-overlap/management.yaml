version: 1
about: The pool that Proxmox derives from a cluster shifts by three, so both ranges share addresses.
core: v1beta2
proxmox: v1alpha2
clusters:
  - name: prod
    namespace: default
    endpoint: 10.1.0.5
    provider: proxmox
    spec:
      dnsServers: [10.0.0.53]
      ipv4Config: {addresses: [10.1.0.10-10.1.0.17], prefix: 24, gateway: 10.1.0.1}
    control_plane: {kubeadm: 3}
    workers: {web: 2}
