version: 1
about: The subnet grows from /24 to /23, and no address changes.
networks:
  - {subnet: 192.168.0.0/23, gateway: 192.168.1.1, operator: 192.168.1.50}
nodes:
  - {name: cp1, role: controlplane, addresses: [192.168.1.101/24]}
  - {name: cp2, role: controlplane, addresses: [192.168.1.102/24]}
  - {name: cp3, role: controlplane, addresses: [192.168.1.103/24]}
  - {name: w1, role: worker, addresses: [192.168.1.111/24]}
expect:
  outcome: done
  addresses:
    cp1: [192.168.1.101/23]
    cp2: [192.168.1.102/23]
    cp3: [192.168.1.103/23]
    w1: [192.168.1.111/23]
