# A packet forwarder: whole cores, hugepages and a NIC, all on one node.
apiVersion: v1
kind: Pod
metadata:
  name: upf
  namespace: telco
  annotations:
    berth/topology-policy: single-numa-node
    berth/cores: whole
spec:
  containers:
    - name: dpdk
      image: example.com/upf
      resources:
        limits:
          cpu: 8
          memory: 4Gi
          hugepages-1Gi: 2Gi
          example.com/nic: 1
