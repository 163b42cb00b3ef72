# The defaults of chart 0.1.0.
image:
  repository: berth
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []
config: {}
observe: false
reset: false
steerInterrupts: false
extraArgs: []
runtime: containerd
host:
  criSocket: ""
  nriSocket: /var/run/nri/nri.sock
  kubeletDir: /var/lib/kubelet
  stateDir: /var/lib/berth
  systemd: true
  mountPropagation: HostToContainer
publishTopology: true
serviceAccount:
  create: true
  name: ""
rbac:
  create: true
  ownNodeOnly: true
port: 9477
metrics:
  expose: false
  tlsSecret: ""
  tokenSecret: ""
  podMonitor:
    enabled: false
    labels: {}
    interval: 60s
    tlsConfig: {}
  alerts:
    enabled: false
    labels: {}
priorityClassName: system-node-critical
resources:
  requests: {cpu: 50m, memory: 64Mi}
  limits: {memory: 256Mi}
nodeSelector: {}
affinity: {}
tolerations:
  - operator: Exists
maxUnavailable: 10%
podLabels: {}
podAnnotations:
  tolerate-missing-nri-plugins: "true"
