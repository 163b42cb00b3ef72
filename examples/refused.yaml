# After the pods in pods/, the machine has 26 CPUs free, but no node has 24.
apiVersion: v1
kind: Pod
metadata:
  name: analytics
  namespace: db
spec:
  containers:
    - name: engine
      image: example.com/analytics
      resources:
        limits: {cpu: 24, memory: 16Gi}
