# A training job beside its GPUs and NIC. The init container borrows the
# trainer's CPUs and memory, and so costs nothing more.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  namespace: ml
spec:
  template:
    spec:
      restartPolicy: Never
      initContainers:
        - name: fetch
          image: example.com/fetch
          resources:
            limits: {cpu: 2, memory: 2Gi}
      containers:
        - name: trainer
          image: example.com/trainer
          resources:
            limits:
              cpu: 12
              memory: 64Gi
              example.com/gpu: 2
              example.com/nic: 1
