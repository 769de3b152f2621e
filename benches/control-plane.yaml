version: v1alpha1
debug: false
persist: true
machine:
    type: controlplane
    token: RANDOM(17)
    ca:
        crt: RANDOM(495)
        key: RANDOM(135)
    certSANs:
        - 10.0.0.100
        - NODE
    kubelet:
        image: ghcr.io/siderolabs/kubelet:v1.35.2
        defaultRuntimeSeccompProfileEnabled: true
        nodeIP:
            validSubnets:
                - 10.0.0.0/13
                - '!10.0.0.100/32'
        disableManifestsDirectory: true
    network:
        interfaces:
            - interface: eth0
              addresses:
                - NODE/13
              routes:
                - network: 0.0.0.0/0
                  gateway: 10.0.0.1
              vip:
                ip: 10.0.0.100
        nameservers:
            - 10.0.0.53
            - 1.1.1.1
    install:
        disk: /dev/sda
        image: ghcr.io/siderolabs/installer:v1.12.6
        wipe: false
        grubUseUKICmdline: true
    env:
        no_proxy: localhost,10.0.0.0/13,10.244.0.0/16
    time:
        servers:
            - 10.0.0.1
    registries:
        mirrors:
            docker.io:
                endpoints:
                    - https://10.0.0.10:5000
    features:
        diskQuotaSupport: true
        kubePrism:
            enabled: true
            port: 7445
        hostDNS:
            enabled: true
            forwardKubeDNSToHost: true
    nodeLabels:
        node.kubernetes.io/exclude-from-external-load-balancers: ""
cluster:
    id: RANDOM(33)
    secret: RANDOM(33)
    controlPlane:
        endpoint: https://10.0.0.100:6443
    clusterName: bench
    network:
        dnsDomain: cluster.local
        podSubnets:
            - 10.244.0.0/16
        serviceSubnets:
            - 10.96.0.0/12
    token: RANDOM(17)
    secretboxEncryptionSecret: RANDOM(33)
    ca:
        crt: RANDOM(597)
        key: RANDOM(228)
    aggregatorCA:
        crt: RANDOM(540)
        key: RANDOM(228)
    serviceAccount:
        key: RANDOM(3243)
    apiServer:
        image: registry.k8s.io/kube-apiserver:v1.35.2
        admissionControl:
            - name: PodSecurity
              configuration:
                apiVersion: pod-security.admission.config.k8s.io/v1alpha1
                defaults:
                    audit: restricted
                    audit-version: latest
                    enforce: baseline
                    enforce-version: latest
                    warn: restricted
                    warn-version: latest
                exemptions:
                    namespaces:
                        - kube-system
                    runtimeClasses: []
                    usernames: []
                kind: PodSecurityConfiguration
        auditPolicy:
            apiVersion: audit.k8s.io/v1
            kind: Policy
            rules:
                - level: Metadata
    controllerManager:
        image: registry.k8s.io/kube-controller-manager:v1.35.2
    proxy:
        image: registry.k8s.io/kube-proxy:v1.35.2
    scheduler:
        image: registry.k8s.io/kube-scheduler:v1.35.2
    discovery:
        enabled: true
        registries:
            kubernetes:
                disabled: true
            service: {}
    etcd:
        ca:
            crt: RANDOM(579)
            key: RANDOM(228)
        extraArgs:
            listen-metrics-urls: http://NODE:2381
        advertisedSubnets:
            - 10.0.0.0/13
---
apiVersion: v1alpha1
kind: HostnameConfig
auto: stable
