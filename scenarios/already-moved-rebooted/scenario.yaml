version: 1
about: All three control planes got new addresses at once and were rebooted, so etcd answers nothing.
networks:
  - {subnet: 192.168.1.0/24, gateway: 192.168.1.1, operator: 192.168.1.50}
  - {subnet: 192.168.10.0/24, gateway: 192.168.10.254, operator: 192.168.10.50}
nodes:
  - {name: cp1, role: controlplane, addresses: [192.168.1.101/24]}
  - {name: cp2, role: controlplane, addresses: [192.168.1.102/24]}
  - {name: cp3, role: controlplane, addresses: [192.168.1.103/24]}
keys: 100
already_moved:
  addresses:
    cp1: [192.168.10.1/24]
    cp2: [192.168.10.2/24]
    cp3: [192.168.10.3/24]
  rebooted: true
command: [rescue, -n, "192.168.10.1,192.168.10.2,192.168.10.3"]
expect:
  outcome: done
  addresses:
    cp1: [192.168.10.1/24]
    cp2: [192.168.10.2/24]
    cp3: [192.168.10.3/24]
