# MicroK8s. Not run.
host:
  criSocket: /var/snap/microk8s/common/run/containerd.sock
  kubeletDir: /var/snap/microk8s/common/var/lib/kubelet
containerdMetrics: http://127.0.0.1:1338/v1/metrics
