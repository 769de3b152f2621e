version: 1
about: Three clusters get new DNS servers. The provider of `legacy` is too old for that.
core: v1beta2
proxmox: v1alpha2
clusters:
  - name: alpha
    namespace: alpha
    labels: {site: north}
    endpoint: 192.0.2.1
    provider: openstack
    spec:
      identityRef: {name: cloud, cloudName: openstack}
      managedSubnets: [{cidr: 10.6.0.0/24, dnsNameservers: [10.0.0.53]}]
    control_plane: {kubeadm: 1}
    workers: {alpha-web: 1}
  - name: beta
    namespace: beta
    labels: {site: north}
    endpoint: 192.0.2.2
    provider: openstack
    spec:
      identityRef: {name: cloud, cloudName: openstack}
      managedSubnets: [{cidr: 10.6.0.0/24, dnsNameservers: [10.0.0.53]}]
    control_plane: {talos: 1}
    workers: {beta-web: 1}
  - name: legacy
    namespace: legacy
    labels: {site: south}
    endpoint: 192.0.2.3
    provider: openstack
    old_provider: true
    spec:
      identityRef: {name: cloud, cloudName: openstack}
      managedSubnets: [{cidr: 10.6.0.0/24, dnsNameservers: [10.0.0.53]}]
    control_plane: {kubeadm: 1}
    workers: {legacy-web: 1}
