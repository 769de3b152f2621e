version: 1
about: Both ranges move under a CSI driver, a pod that writes to its volume, two admission webhooks and a pod without a controller.
networks:
  - {subnet: 192.168.1.0/24, gateway: 192.168.1.1, operator: 192.168.1.50}
nodes:
  - {name: cp1, role: controlplane, addresses: [192.168.1.101/24]}
  - {name: w1, role: worker, addresses: [192.168.1.111/24]}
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
    - apiVersion: apps/v1
      kind: Deployment
      metadata: {name: metallb, namespace: kube-system}
      spec:
        selector: {matchLabels: {app: metallb}}
        template:
          metadata: {labels: {app: metallb, component: controller}}
          spec: {containers: [{name: controller, image: metallb}]}
    - {apiVersion: v1, kind: Namespace, metadata: {name: storage}}
    - apiVersion: apps/v1
      kind: DaemonSet
      metadata: {name: csi-node, namespace: storage}
      spec:
        selector: {matchLabels: {app: csi-node}}
        template:
          metadata: {labels: {app: csi-node}}
          spec:
            containers: [{name: plugin, image: csi}]
            volumes: [{name: registration, hostPath: {path: /var/lib/kubelet/plugins_registry}}]
    - apiVersion: apps/v1
      kind: Deployment
      metadata: {name: csi-controller, namespace: storage}
      spec:
        selector: {matchLabels: {app: csi-controller}}
        template:
          metadata: {labels: {app: csi-controller}}
          spec: {containers: [{name: controller, image: csi}]}
    - {apiVersion: v1, kind: Namespace, metadata: {name: policy}}
    - apiVersion: apps/v1
      kind: Deployment
      metadata: {name: admission, namespace: policy}
      spec:
        selector: {matchLabels: {app: admission}}
        template:
          metadata: {labels: {app: admission}}
          spec: {containers: [{name: admission, image: admission}]}
    - apiVersion: v1
      kind: Service
      metadata: {name: admission, namespace: policy}
      spec: {selector: {app: admission}, ports: [{port: 443}]}
    - apiVersion: admissionregistration.k8s.io/v1
      kind: MutatingWebhookConfiguration
      metadata: {name: sidecars}
      webhooks:
        - name: sidecars.example.com
          failurePolicy: Ignore
          sideEffects: None
          admissionReviewVersions: [v1]
          clientConfig: {service: {namespace: policy, name: admission}}
          namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: default}}
          rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
    - apiVersion: admissionregistration.k8s.io/v1
      kind: ValidatingWebhookConfiguration
      metadata: {name: guard}
      webhooks:
        - name: guard.example.com
          failurePolicy: Fail
          sideEffects: None
          admissionReviewVersions: [v1]
          clientConfig: {service: {namespace: policy, name: admission}}
          rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE, DELETE], resources: [services, nodes]}]
    - apiVersion: v1
      kind: Service
      metadata: {name: web}
      spec: {type: LoadBalancer, selector: {app: web}, ports: [{port: 80}]}
    - apiVersion: apps/v1
      kind: StatefulSet
      metadata: {name: writer}
      spec:
        replicas: 2
        selector: {matchLabels: {app: writer}}
        template:
          metadata: {labels: {app: writer}}
          spec:
            containers: [{name: writer, image: writer}]
            volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
    - apiVersion: apps/v1
      kind: DaemonSet
      metadata: {name: web}
      spec:
        selector: {matchLabels: {app: web}}
        template:
          metadata: {labels: {app: web}}
          spec: {containers: [{name: web, image: web}]}
    - {apiVersion: v1, kind: Pod, metadata: {name: bare}, spec: {containers: [{name: bare, image: bare}]}}
expect:
  outcome: done
  pod_ranges: [10.200.0.0/16]
  service_ranges: [172.20.0.0/16]
  addresses:
    cp1: [192.168.1.101/24]
    w1: [192.168.1.111/24]
