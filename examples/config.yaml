apiVersion: berth/v1
kind: Config
# Refuse a pod rather than spread it over more nodes than its size calls for.
topologyManagerPolicy: restricted
topologyManagerScope: pod
systemReserved:
  cpu: "2"
reservedMemory:
  - numaNode: 0
    limits:
      memory: 4Gi
