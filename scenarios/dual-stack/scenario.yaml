version: 1
about: Every node moves an IPv4 and an IPv6 address.
discovery: true
networks:
  - {subnet: 192.168.1.0/24, gateway: 192.168.1.1, operator: 192.168.1.50}
  - {subnet: 192.168.10.0/24, gateway: 192.168.10.254, operator: 192.168.10.50}
  - {subnet: "fd00:1::/64", gateway: "fd00:1::1", operator: "fd00:1::50"}
  - {subnet: "fd00:a::/64", gateway: "fd00:a::254", operator: "fd00:a::50"}
nodes:
  - {name: cp1, role: controlplane, addresses: [192.168.1.101/24, "fd00:1::101/64"]}
  - {name: cp2, role: controlplane, addresses: [192.168.1.102/24, "fd00:1::102/64"]}
  - {name: cp3, role: controlplane, addresses: [192.168.1.103/24, "fd00:1::103/64"], source: documents}
  - {name: w1, role: worker, addresses: [192.168.1.111/24, "fd00:1::111/64"]}
config:
  all:
    - machine: {kubelet: {nodeIP: {validSubnets: [192.168.1.0/24, "fd00:1::/64"]}}}
      cluster:
        network:
          podSubnets: [10.244.0.0/16, "fd00:10:244::/56"]
          serviceSubnets: [10.96.0.0/12, "fd00:10:96::/112"]
expect:
  outcome: done
  addresses:
    cp1: [192.168.10.1/24, "fd00:a::1/64"]
    cp2: [192.168.10.2/24, "fd00:a::2/64"]
    cp3: [192.168.10.3/24, "fd00:a::3/64"]
    w1: [192.168.10.11/24, "fd00:a::11/64"]
