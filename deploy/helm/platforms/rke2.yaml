# RKE2, which keeps the socket of k3s. Not run.
host: {criSocket: /run/k3s/containerd/containerd.sock}
