version: 1
about: The pool of a second network device goes to another subnet, by a new pool and copied templates.
core: v1beta2
proxmox: v1alpha2
pools:
  - name: storage
    namespace: default
    spec: {addresses: [172.16.1.16/28], prefix: 24, gateway: 172.16.1.1, excludedAddresses: [172.16.1.16]}
clusters:
  - name: prod
    namespace: default
    endpoint: 10.1.0.5
    provider: proxmox
    spec:
      dnsServers: [10.0.0.53]
      ipv4Config: {addresses: [10.1.0.10-10.1.0.20], prefix: 24, gateway: 10.1.0.1}
    pool: storage
    control_plane: {talos: 3}
    workers: {web: 2}
