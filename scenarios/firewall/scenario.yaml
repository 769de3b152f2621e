version: 1
about: Every node blocks by default, and lets only the control planes reach etcd.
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
    - kind: NetworkDefaultActionConfig
      ingress: block
    - kind: NetworkRuleConfig
      name: talos-api
      portSelector: {ports: [50000], protocol: tcp}
      ingress:
        - subnet: 192.168.1.0/24
    - kind: NetworkRuleConfig
      name: kubelet
      portSelector: {ports: [10250], protocol: tcp}
      ingress:
        - subnet: 192.168.1.0/24
  controlplane:
    - kind: NetworkRuleConfig
      name: trustd-and-kubernetes
      portSelector: {ports: [6443, 50001], protocol: tcp}
      ingress:
        - subnet: 192.168.1.0/24
    - kind: NetworkRuleConfig
      name: etcd
      portSelector: {ports: [2379-2380], protocol: tcp}
      ingress:
        - subnet: 192.168.1.101/32
        - subnet: 192.168.1.102/32
        - subnet: 192.168.1.103/32
expect:
  outcome: done
  addresses:
    cp1: [192.168.10.1/24]
    cp2: [192.168.10.2/24]
    cp3: [192.168.10.3/24]
    w1: [192.168.10.11/24]
