# The chart is rendered with these on the host, and with the guest's runtime and image.
config:
  reservedSystemCPUs: "0"
  reservedMemory: [{numaNode: 0, limits: {memory: 100Mi}}]
# A guest has no kube-proxy.
apiServer: {host: 127.0.0.1, port: 6443}
