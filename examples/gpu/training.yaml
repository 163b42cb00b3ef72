apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: tune
spec:
  pytorchReplicaSpecs:
    Master:
      template: &rank
        spec:
          containers:
            - name: pytorch
              image: example.com/trainer
              resources:
                limits: {cpu: 10, memory: 192Gi, nvidia.com/gpu: 2, rdma/ib: 2}
    Worker:
      replicas: 1
      template: *rank
