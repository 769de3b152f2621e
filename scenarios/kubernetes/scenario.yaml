version: 1
about: Kubernetes runs, and its endpoint, a shared address, moves with the nodes.
vip: 192.168.1.100
networks:
  - {subnet: 192.168.1.0/24, gateway: 192.168.1.1, operator: 192.168.1.50}
  - {subnet: 192.168.10.0/24, gateway: 192.168.10.254, operator: 192.168.10.50}
nodes:
  - {name: cp1, role: controlplane, addresses: [192.168.1.101/24]}
  - {name: cp2, role: controlplane, addresses: [192.168.1.102/24]}
  - {name: cp3, role: controlplane, addresses: [192.168.1.103/24]}
  - {name: w1, role: worker, addresses: [192.168.1.111/24]}
config:
  all:
    # So that the worker's kubelet and every kube-proxy depend on the endpoint.
    - machine: {features: {kubePrism: {enabled: false}}}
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
    - {apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {greeting: hello}}
    - {apiVersion: v1, kind: Secret, metadata: {name: password}, stringData: {password: swordfish}}
expect:
  outcome: done
  addresses:
    cp1: [192.168.10.1/24]
    cp2: [192.168.10.2/24]
    cp3: [192.168.10.3/24]
    w1: [192.168.10.11/24]
