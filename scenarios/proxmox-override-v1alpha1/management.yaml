version: 1
about: With `--only machinedeployment/edge`, those machines get their own ranges, by pools named on the default device.
core: v1beta1
proxmox: v1alpha1
clusters:
  - name: prod
    namespace: default
    endpoint: 10.1.0.5
    provider: proxmox
    spec:
      dnsServers: [10.0.0.53]
      ipv4Config: {addresses: [10.1.0.10-10.1.0.20], prefix: 24, gateway: 10.1.0.1, metric: 200}
      ipv6Config: {addresses: ["fd00:1::10-fd00:1::20"], prefix: 64, gateway: "fd00:1::1", metric: 300}
    control_plane: {kubeadm: 1}
    workers: {edge: 2, web: 1}
