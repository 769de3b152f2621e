version: 1
about: cp1, by then the only member, never comes back from its reboot.
networks:
  - {subnet: 192.168.1.0/24, gateway: 192.168.1.1, operator: 192.168.1.50}
  - {subnet: 192.168.10.0/24, gateway: 192.168.10.254, operator: 192.168.10.50}
nodes:
  - {name: cp1, role: controlplane, addresses: [192.168.1.101/24]}
  - {name: cp2, role: controlplane, addresses: [192.168.1.102/24]}
  - {name: cp3, role: controlplane, addresses: [192.168.1.103/24]}
  - {name: w1, role: worker, addresses: [192.168.1.111/24]}
config:
  controlplane:
    # An etcd that is bound to the old subnet needs a reboot to move, as the only member.
    - cluster: {etcd: {advertisedSubnets: [192.168.1.0/24]}}
keys: 100
faults:
  - {fault: death, when: after, call: reboot, to: cp1, delay: 0.2}
flags: [--timeout=15s]
expect:
  outcome: done
  addresses:
    cp1: []
    cp2: [192.168.10.2/24]
    cp3: [192.168.10.3/24]
    w1: [192.168.10.11/24]
