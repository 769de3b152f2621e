version: 1
about: An API server with nothing in it.
core: v1beta2
proxmox: v1alpha2
clusters: []
