# Once had the key SECRET-in-comment.
version: v1alpha1
machine:
  type: controlplane
  token: SECRET.token
  ca: {crt: SECRET-crt, key: "SECRET-key"}
  install:
    image: factory.talos.dev/installer/abc:v1.12.4
    extraKernelArgs:
      - talos.config=https://boot.example.test/?t=SECRET-argument
  env:
    https_proxy: http://me:SECRET-proxy@192.168.1.10:3128
  files:
    - path: /var/etc/backup.conf
      op: create
      permissions: 0o600
      content: | # SECRET-in-header
        source=192.168.1.101
        password=SECRET-file
  registries:
    config:
      registry.example.test:
        auth:
          username: SECRET-user
          password: &password 'SECRET-registry'
    mirrors:
      docker.io:
        endpoints: ["https://me:SECRET-mirror@registry.example.test/v2/SECRET-path"]
  nodeLabels:
    again: *password
    example.test/version: SECRET-label
  nodeTaints: {example.test/gpu: "SECRET-taint:PreferNoSchedule"}
  network:
    hostname: cp1.example.test
    nameservers: [192.168.1.53, 9.9.9.9]
    interfaces:
      - interface: bond0
        bond:
          mode: 802.3ad
          interfaces: [enp1s0]
        vlans:
          - vlanId: 10
            addresses: [192.168.1.101/24]
            routes: [{network: 0.0.0.0/0, gateway: 192.168.1.1}]
      - deviceSelector: {hardwareAddr: "3C:EC:EF:00:00:02"}
        addresses: [192.168.200.101/24]
      - interface: wg0
        addresses: [192.168.250.1/24]
        wireguard:
          privateKey: SECRET-wireguard
          peers: [{publicKey: SECRET-peer, allowedIPs: [192.168.250.0/24]}]
  time:
    servers: [ntp.example.test]
    bootTimeout: 2m0s
cluster:
  id: SECRET-id
  secret: SECRET-cluster
  clusterName: home
  controlPlane:
    endpoint: https://k8s.example.test:6443
  token: SECRET.cluster
  secretboxEncryptionSecret: SECRET-box
  ca: {crt: SECRET-k8s-crt, key: SECRET-k8s-key}
  aggregatorCA: {crt: SECRET-proxy-crt, key: SECRET-proxy-key}
  serviceAccount: {key: SECRET-account}
  apiServer:
    extraArgs: {oidc-client-id: SECRET-client, service-node-port-range: 20000-32767}
  etcd:
    ca: {crt: SECRET-etcd-crt, key: SECRET-etcd-key}
    advertisedSubnets: [192.168.1.0/24]
    extraArgs:
      listen-metrics-urls: http://192.168.1.101:2381
      wal-dir: /var/SECRET-wal
  extraManifestHeaders: {Token: SECRET-header}
  inlineManifests:
    - name: pool
      contents: >-
        addresses: 192.168.1.200-192.168.1.220
        SECRET-manifest
---
apiVersion: v1alpha1
kind: ExtensionServiceConfig
name: tailscale
environment:
  - TS_AUTHKEY=SECRET-extension
configFiles:
  - {mountPath: /etc/x, content: 86753091}
