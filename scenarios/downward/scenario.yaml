version: 1
about: The new addresses sort before the old, so adding one moves etcd and the kubelet at once.
networks:
  - {subnet: 192.168.1.0/24, gateway: 192.168.1.1, operator: 192.168.1.50}
  - {subnet: 10.20.0.0/24, gateway: 10.20.0.254, operator: 10.20.0.50}
nodes:
  - {name: cp1, role: controlplane, addresses: [192.168.1.101/24]}
  - {name: cp2, role: controlplane, addresses: [192.168.1.102/24]}
  - {name: cp3, role: controlplane, addresses: [192.168.1.103/24]}
  - {name: w1, role: worker, addresses: [192.168.1.111/24]}
expect:
  outcome: done
  addresses:
    cp1: [10.20.0.1/24]
    cp2: [10.20.0.2/24]
    cp3: [10.20.0.3/24]
    w1: [10.20.0.11/24]
