version: 1
about: The DNS and NTP servers change, and no node moves.
networks:
  - {subnet: 192.168.1.0/24, gateway: 192.168.1.1, operator: 192.168.1.50}
outside:
  servers: [192.168.1.53, 192.168.1.54, 192.168.1.123, 192.168.1.124]
nodes:
  - {name: cp1, role: controlplane, addresses: [192.168.1.101/24]}
  - {name: w, count: 2, role: worker, addresses: [192.168.1.111/24]}
config:
  all:
    - machine:
        network: {nameservers: [192.168.1.53]}
        time: {servers: [192.168.1.123]}
        # So that CoreDNS keeps the resolvers that it started with.
        features: {hostDNS: {forwardKubeDNSToHost: false}}
kubernetes:
  objects:
    - apiVersion: apps/v1
      kind: Deployment
      metadata: {name: web}
      spec:
        replicas: 2
        selector: {matchLabels: {app: web}}
        template:
          metadata: {labels: {app: web}}
          spec: {containers: [{name: web, image: web}]}
expect:
  outcome: done
  nameservers: [192.168.1.54]
  ntp: [192.168.1.124]
  addresses:
    cp1: [192.168.1.101/24]
    w: [192.168.1.111/24]
