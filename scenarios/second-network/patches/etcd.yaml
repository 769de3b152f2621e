cluster:
  etcd:
    advertisedSubnets:
      - 192.168.10.0/24
