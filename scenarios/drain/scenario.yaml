version: 1
about: Two workers move across a router, under a Deployment that may lose only one pod at a time.
flags: [--strategy, rolling]
routed: true
networks:
  - {subnet: 192.168.1.0/24, gateway: 192.168.1.1, operator: 192.168.1.50}
  - {subnet: 192.168.10.0/24, gateway: 192.168.10.254, operator: 192.168.10.50}
  - {subnet: 192.168.2.0/24, gateway: 192.168.2.1, operator: 192.168.2.50}
nodes:
  - {name: cp1, role: controlplane, addresses: [192.168.2.101/24]}
  - {name: w, count: 2, role: worker, addresses: [192.168.1.111/24]}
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
    - apiVersion: policy/v1
      kind: PodDisruptionBudget
      metadata: {name: web}
      spec: {minAvailable: 1, selector: {matchLabels: {app: web}}}
expect:
  outcome: done
  addresses:
    cp1: [192.168.2.101/24]
    w: [192.168.10.11/24]
