version: 1
about: One control plane, and nothing to fall back on.
networks:
  - {subnet: 192.168.1.0/24, gateway: 192.168.1.1, operator: 192.168.1.50}
  - {subnet: 192.168.10.0/24, gateway: 192.168.10.254, operator: 192.168.10.50}
nodes:
  - {name: cp1, role: controlplane, addresses: [192.168.1.101/24]}
expect:
  outcome: done
  addresses:
    cp1: [192.168.10.1/24]
