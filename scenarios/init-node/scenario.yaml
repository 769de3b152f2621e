version: 1
about: cp2 is of type init, and starts a cluster of its own if it boots with no data.
networks:
  - {subnet: 192.168.1.0/24, gateway: 192.168.1.1, operator: 192.168.1.50}
  - {subnet: 192.168.10.0/24, gateway: 192.168.10.254, operator: 192.168.10.50}
nodes:
  - {name: cp1, role: controlplane, addresses: [192.168.1.101/24]}
  - {name: cp2, role: init, addresses: [192.168.1.102/24]}
  - {name: cp3, role: controlplane, addresses: [192.168.1.103/24]}
  - {name: w1, role: worker, addresses: [192.168.1.111/24]}
config:
  controlplane:
    # An etcd that is bound to the old subnet needs a reboot to move, as the only member.
    - cluster: {etcd: {advertisedSubnets: [192.168.1.0/24]}}
expect:
  outcome: done
  addresses:
    cp1: [192.168.10.1/24]
    cp2: [192.168.10.2/24]
    cp3: [192.168.10.3/24]
    w1: [192.168.10.11/24]
