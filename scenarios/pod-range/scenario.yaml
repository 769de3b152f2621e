version: 1
about: The pods go from 10.244.0.0/16 to 10.200.0.0/16, and no node moves.
networks:
  - {subnet: 192.168.1.0/24, gateway: 192.168.1.1, operator: 192.168.1.50}
nodes:
  - {name: cp1, role: controlplane, addresses: [192.168.1.101/24]}
  - {name: w1, role: worker, addresses: [192.168.1.111/24]}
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
    - apiVersion: v1
      kind: Service
      metadata: {name: web}
      spec: {type: NodePort, selector: {app: web}, ports: [{port: 80, nodePort: 30080}]}
expect:
  outcome: done
  pod_ranges: [10.200.0.0/16]
  addresses:
    cp1: [192.168.1.101/24]
    w1: [192.168.1.111/24]
