version: 1
about: The Services go from 10.96.0.0/12 to 172.20.0.0/16, and no node moves.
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
    - apiVersion: v1
      kind: Service
      metadata: {name: internal}
      spec: {selector: {app: web}, ports: [{name: http, port: 8080, targetPort: 80}]}
    - apiVersion: v1
      kind: Service
      metadata: {name: headless}
      spec: {clusterIP: None, selector: {app: web}, ports: [{port: 80}]}
expect:
  outcome: done
  service_ranges: [172.20.0.0/16]
  addresses:
    cp1: [192.168.1.101/24]
    w1: [192.168.1.111/24]
