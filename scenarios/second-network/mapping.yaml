patches:
  cp1: patches/etcd.yaml
  cp2: patches/etcd.yaml
  cp3: patches/etcd.yaml
