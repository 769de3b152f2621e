version: 1
about: Two pairs of nodes trade addresses, through a spare one.
flags: [--spare, 192.168.1.200]
networks:
  - {subnet: 192.168.1.0/24, gateway: 192.168.1.1, operator: 192.168.1.50}
nodes:
  - {name: cp1, role: controlplane, addresses: [192.168.1.101/24]}
  - {name: cp2, role: controlplane, addresses: [192.168.1.102/24]}
  - {name: cp3, role: controlplane, addresses: [192.168.1.103/24]}
  - {name: w1, role: worker, addresses: [192.168.1.111/24]}
expect:
  outcome: done
  addresses:
    cp1: [192.168.1.102/24]
    cp2: [192.168.1.101/24]
    cp3: [192.168.1.111/24]
    w1: [192.168.1.103/24]
