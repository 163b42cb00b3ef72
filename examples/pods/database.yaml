# Two database servers. The exporter makes the pod Burstable, which would cost the
# server its exclusive CPUs under the kubelet; the annotation keeps them.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: postgres
  namespace: db
spec:
  replicas: 2
  selector:
    matchLabels: {app: postgres}
  template:
    metadata:
      labels: {app: postgres}
      annotations:
        berth/pinning: server=exclusive
    spec:
      containers:
        - name: server
          image: example.com/postgres
          resources:
            limits: {cpu: 8, memory: 32Gi}
        - name: exporter
          image: example.com/postgres-exporter
          resources:
            requests: {cpu: 100m, memory: 64Mi}
