version: 1
about: The control planes went to three routed subnets at once, and cp1 missed the last writes.
routed: true
networks:
  - {subnet: 192.168.1.0/24, gateway: 192.168.1.1}
  - {subnet: 192.168.10.0/24, gateway: 192.168.10.254}
  - {subnet: 192.168.20.0/24, gateway: 192.168.20.254}
  - {subnet: 192.168.30.0/24, gateway: 192.168.30.254}
  - {subnet: 192.168.50.0/24, gateway: 192.168.50.254, operator: 192.168.50.50}
nodes:
  - {name: cp1, role: controlplane, addresses: [192.168.1.101/24]}
  - {name: cp2, role: controlplane, addresses: [192.168.1.102/24]}
  - {name: cp3, role: controlplane, addresses: [192.168.1.103/24]}
keys: 100
already_moved:
  addresses:
    cp1: [192.168.10.1/24]
    cp2: [192.168.20.2/24]
    cp3: [192.168.30.3/24]
  apart: true
  behind: cp1
command: [rescue, -n, "192.168.10.1,192.168.20.2,192.168.30.3"]
expect:
  outcome: done
  addresses:
    cp1: [192.168.10.1/24]
    cp2: [192.168.20.2/24]
    cp3: [192.168.30.3/24]
