version: 1
about: Cilium, a load balancer's pool, Services and an NFS volume hold addresses that move with the nodes.
vip: 192.168.1.100
networks:
  - {subnet: 192.168.1.0/24, gateway: 192.168.1.1, operator: 192.168.1.50}
  - {subnet: 192.168.10.0/24, gateway: 192.168.10.254, operator: 192.168.10.50}
nodes:
  - {name: cp1, role: controlplane, addresses: [192.168.1.101/24]}
  - {name: cp2, role: controlplane, addresses: [192.168.1.102/24]}
  - {name: cp3, role: controlplane, addresses: [192.168.1.103/24]}
  - {name: w1, role: worker, addresses: [192.168.1.111/24]}
config:
  all:
    - cluster: {network: {cni: {name: none}}}
kubernetes:
  objects:
    - apiVersion: apiextensions.k8s.io/v1
      kind: CustomResourceDefinition
      metadata: {name: ipaddresspools.metallb.io}
      spec:
        group: metallb.io
        scope: Namespaced
        names: {kind: IPAddressPool, plural: ipaddresspools}
        versions:
          - {name: v1beta1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
    - apiVersion: metallb.io/v1beta1
      kind: IPAddressPool
      metadata: {name: lan, namespace: kube-system}
      spec: {addresses: [192.168.1.200-192.168.1.220]}
    - apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRoleBinding
      metadata: {name: network}
      roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
      subjects: [{kind: ServiceAccount, namespace: kube-system, name: default}]
    - apiVersion: v1
      kind: ConfigMap
      metadata: {name: cilium-config, namespace: kube-system}
      data: {ipam: kubernetes, ipv4-native-routing-cidr: 192.168.1.0/24}
    - apiVersion: apps/v1
      kind: DaemonSet
      metadata:
        name: cilium
        namespace: kube-system
        annotations: {meta.helm.sh/release-name: cilium, meta.helm.sh/release-namespace: kube-system}
      spec:
        selector: {matchLabels: {k8s-app: cilium}}
        template:
          metadata: {labels: {k8s-app: cilium}}
          spec:
            hostNetwork: true
            tolerations: [{operator: Exists}]
            containers:
              - name: cilium-agent
                image: cilium
                env:
                  - {name: KUBERNETES_SERVICE_HOST, value: 192.168.1.100}
                  - {name: KUBERNETES_SERVICE_PORT, value: "6443"}
    - apiVersion: apps/v1
      kind: Deployment
      metadata: {name: metallb, namespace: kube-system}
      spec:
        selector: {matchLabels: {app: metallb}}
        template:
          metadata: {labels: {app: metallb, component: controller}}
          spec: {containers: [{name: controller, image: metallb}]}
    - apiVersion: apps/v1
      kind: Deployment
      metadata: {name: web}
      spec:
        selector: {matchLabels: {app: web}}
        template:
          metadata: {labels: {app: web}}
          spec: {containers: [{name: web, image: web}], volumes: [{name: cache, emptyDir: {}}]}
    - {apiVersion: v1, kind: Pod, metadata: {name: bare}, spec: {containers: [{name: bare, image: bare}]}}
    - apiVersion: v1
      kind: Service
      metadata: {name: dns, annotations: {metallb.io/loadBalancerIPs: 192.168.1.210}}
      spec: {type: LoadBalancer, selector: {app: web}, ports: [{port: 53}]}
    - apiVersion: v1
      kind: Service
      metadata: {name: ingress}
      spec: {type: LoadBalancer, loadBalancerIP: 192.168.1.211, selector: {app: web}, ports: [{port: 443}]}
    - apiVersion: v1
      kind: Service
      metadata: {name: web}
      spec: {type: LoadBalancer, externalIPs: [192.168.1.230], selector: {app: web}, ports: [{port: 80}]}
    - apiVersion: v1
      kind: PersistentVolume
      metadata: {name: media}
      spec:
        capacity: {storage: 1Ti}
        accessModes: [ReadWriteMany]
        persistentVolumeReclaimPolicy: Delete
        claimRef: {namespace: default, name: media}
        nfs: {server: 192.168.1.20, path: /media}
expect:
  outcome: done
  addresses:
    cp1: [192.168.10.1/24]
    cp2: [192.168.10.2/24]
    cp3: [192.168.10.3/24]
    w1: [192.168.10.11/24]
