apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Pod
    metadata: {name: postgres-0, namespace: db, uid: 3f0c1a52-7d1e-4c0b-9a55-0b6f4f6f2a01}
    spec:
      nodeName: worker-1
      containers:
        - name: server
          image: example.com/postgres
          resources:
            limits: {cpu: "12", memory: 32Gi}
            requests: {cpu: "12", memory: 32Gi}
    status: {phase: Running}
  - apiVersion: v1
    kind: Pod
    metadata: {name: search-0, namespace: db, uid: 8b7e9d14-52c3-4f7a-8c1d-6e2a9c3b7f02}
    spec:
      nodeName: worker-1
      initContainers:
        - name: migrate
          image: example.com/search
          resources:
            limits: {cpu: "1", memory: 1Gi}
            requests: {cpu: "1", memory: 1Gi}
      containers:
        - name: engine
          image: example.com/search
          resources:
            limits: {cpu: "8", memory: 16Gi}
            requests: {cpu: "8", memory: 16Gi}
    status: {phase: Failed, reason: TopologyAffinityError}
