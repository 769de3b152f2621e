# 192.168.1.99 stands wherever an address must NOT be listed.
apiVersion: v1
kind: Service
metadata:
  name: web
  annotations: {metallb.io/loadBalancerIPs: 192.168.1.200}
spec:
  type: LoadBalancer
  clusterIP: 10.96.0.50
  ports: [{port: 80}]
  externalIPs: [192.168.1.201]
  loadBalancerSourceRanges: [192.168.1.0/24, 192.168.0.0/16]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: by-hand}
addressType: IPv6
endpoints: [{addresses: ["fd00:1::5"]}]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: by-controller
  labels: {endpointslice.kubernetes.io/managed-by: endpointslice-controller.k8s.io}
addressType: IPv4
endpoints: [{addresses: [192.168.1.99]}]
---
apiVersion: v1
kind: Endpoints
metadata: {name: etcd-metrics}
subsets:
  - addresses: [{ip: 192.168.1.99, targetRef: {kind: Pod, name: a}}, {ip: 192.168.1.101}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: coredns}
data:
  Corefile: |
    .:53 {
      forward . 192.168.1.1 192.168.1.10
    }
  flags: --service-account-issuer=https://192.168.1.99:6443
binaryData: {hosts.txt: MTkyLjE2OC4xLjcgbmFzCg==}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: kubeconfig-in-cluster, namespace: kube-system}
data: {kubeconfig: "server: https://192.168.1.100:6443"}
---
apiVersion: v1
kind: Secret
metadata: {name: database}
stringData: {hunter2-key: "postgres://admin:hunter2@192.168.1.99/db", again: 192.168.1.99}
---
apiVersion: v1
kind: Secret
metadata: {name: harmless}
stringData: {url: "postgres://admin:hunter2@192.168.1.10/db"}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: media}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteMany]
  nfs: {server: 192.168.1.20, path: /media}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: smb}
provisioner: smb.csi.k8s.io
parameters: {source: //192.168.1.21/share}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: lan}
spec:
  podSelector: {}
  ingress: [{from: [{ipBlock: {cidr: 192.168.1.0/24, except: [192.168.1.128/25]}}]}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: app}
spec:
  selector: {matchLabels: {app: app}}
  template:
    metadata: {labels: {app: app}}
    spec:
      hostAliases: [{ip: 192.168.1.30, hostnames: [git]}]
      containers:
        - name: app
          image: app:v192.168.1.99
          env: [{name: DB, value: "mysql://root:hunter2@192.168.1.31"}]
---
apiVersion: v1
kind: Pod
metadata:
  name: app-x7k2p
  ownerReferences: [{apiVersion: apps/v1, kind: ReplicaSet, name: app, uid: "1", controller: true}]
spec:
  containers: [{name: app, image: app, args: [192.168.1.99]}]
---
apiVersion: v1
kind: Node
metadata:
  name: talos-192-168-1-99
  annotations:
    flannel.alpha.coreos.com/public-ip: 192.168.1.99
    flannel.alpha.coreos.com/public-ip-overwrite: 192.168.1.102
status:
  addresses: [{type: InternalIP, address: 192.168.1.99}]
---
apiVersion: v1
kind: Event
metadata: {name: probe}
involvedObject: {kind: Pod, name: a, namespace: default}
message: Readiness probe of 192.168.1.99 failed
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {name: leader}
spec: {holderIdentity: 192.168.1.99}
---
apiVersion: example.test/v1
kind: Widget
metadata: {name: odd}
spec:
  peers: {192.168.1.40: {weight: 1}}
  "a\e[31mb": [[192.168.1.41]]
---
apiVersion: metallb.io/v1beta1
kind: IPAddressPool
metadata: {name: lan}
spec: {addresses: [192.168.1.200-192.168.1.220, nonsense, "192.168.10.2 - 192.168.10.3"]}
---
apiVersion: cilium.io/v2
kind: CiliumLoadBalancerIPPool
metadata: {name: blue}
spec: {blocks: [{cidr: 192.168.20.0/28}, {start: 192.168.21.5, stop: 192.168.21.9}, {start: "fd00:2::1"}]}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: kubevip, namespace: kube-system}
data: {range-global: "192.168.30.5-192.168.30.9,192.168.30.20-192.168.30.21", cidr-dev: 192.168.31.0/29}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: rook-ceph-mon-endpoints}
data: {data: "a=192.168.1.101:6789,b=192.168.1.10:6789,c=[fd00:1::3]:3300"}
---
{apiVersion: v1, kind: Endpoints, metadata: {name: talos}, subsets: [{addresses: [{ip: 192.168.1.101}], ports: [{port: 50000}]}]}
