version: 1
about: The nodes have two networks, and etcd goes from the first to the second.
networks:
  - {subnet: 192.168.1.0/24, gateway: 192.168.1.1, operator: 192.168.1.50}
  - {subnet: 192.168.10.0/24, gateway: 192.168.10.254, operator: 192.168.10.50}
nodes:
  - {name: cp1, role: controlplane, addresses: [192.168.1.101/24, 192.168.10.1/24]}
  - {name: cp2, role: controlplane, addresses: [192.168.1.102/24, 192.168.10.2/24]}
  - {name: cp3, role: controlplane, addresses: [192.168.1.103/24, 192.168.10.3/24]}
expect:
  outcome: done
