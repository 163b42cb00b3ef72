apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cpuManagerPolicy: static
memoryManagerPolicy: Static
topologyManagerPolicy: single-numa-node
reservedSystemCPUs: "0,16"
systemReserved: {memory: 924Mi}
reservedMemory:
  - numaNode: 0
    limits: {memory: 1Gi}
