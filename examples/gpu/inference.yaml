apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: llm
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 2
    workerTemplate:
      metadata:
        annotations:
          berth/pcie: switch
      spec:
        containers:
          - name: server
            image: example.com/server
            resources:
              limits: {cpu: 4, memory: 64Gi, nvidia.com/gpu: 1, rdma/ib: 1}
