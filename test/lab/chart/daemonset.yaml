---
# Source: berth/templates/daemonset.yaml
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: berth
  namespace: "default"
  labels:
    app.kubernetes.io/name: berth
    app.kubernetes.io/instance: "berth"
    app.kubernetes.io/version: "v0.1.0"
    app.kubernetes.io/managed-by: Helm
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: berth
      app.kubernetes.io/instance: "berth"
  updateStrategy:
    # A machine has one ledger, so the old daemon must end before the new one starts.
    rollingUpdate: {maxSurge: 0, maxUnavailable: "10%"}
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: berth
        app.kubernetes.io/name: berth
      annotations: {"tolerate-missing-nri-plugins":"true"}
    spec:
      serviceAccountName: berth
      priorityClassName: "system-node-critical"
      hostNetwork: true
      enableServiceLinks: false
      nodeSelector: {"kubernetes.io/os":"linux"}
      affinity: {}
      tolerations: [{"operator":"Exists"}]
      containers:
        - name: berth
          image: "berth:v0.1.0"
          imagePullPolicy: IfNotPresent
          terminationMessagePolicy: FallbackToLogsOnError
          args:
            - serve
            - "--cri-socket=/run/containerd/containerd.sock"
            - "--nri-socket=/var/run/nri/nri.sock"
            - "--kubelet-dir=/var/lib/kubelet"
            - "--state-dir=/var/lib/berth"
            - --in-cluster
            - "--listen=127.0.0.1:9477"
            - --config=/etc/berth/config.yaml
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
          ports:
            - {name: metrics, containerPort: 9477}
          livenessProbe:
            httpGet:
              host: 127.0.0.1
              port: metrics
              path: /healthz
              scheme: HTTP
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 12
          readinessProbe:
            httpGet:
              host: 127.0.0.1
              port: metrics
              path: /readyz
              scheme: HTTP
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 3
          resources: {"limits":{"memory":"256Mi"},"requests":{"cpu":"50m","memory":"64Mi"}}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
            seLinuxOptions: {type: spc_t}
          volumeMounts:
            - name: cgroups
              mountPath: "/sys/fs/cgroup"
              readOnly: false
            - name: cri
              mountPath: "/run/containerd"
              readOnly: true
              mountPropagation: HostToContainer
            - name: kubelet
              mountPath: "/var/lib/kubelet"
              readOnly: true
              mountPropagation: HostToContainer
            - name: nri
              mountPath: "/var/run/nri"
              readOnly: true
            - name: state
              mountPath: "/var/lib/berth"
              readOnly: false
            - name: systemd
              mountPath: "/run/systemd"
              readOnly: true
            - {name: hide-pods, mountPath: "/var/lib/kubelet/pods", readOnly: true}
            - {name: config, mountPath: /etc/berth, readOnly: true}
      volumes:
        - {name: cgroups, hostPath: {path: "/sys/fs/cgroup", type: Directory}}
        - {name: cri, hostPath: {path: "/run/containerd", type: Directory}}
        - {name: kubelet, hostPath: {path: "/var/lib/kubelet", type: Directory}}
        - {name: nri, hostPath: {path: "/var/run/nri", type: DirectoryOrCreate}}
        - {name: state, hostPath: {path: "/var/lib/berth", type: DirectoryOrCreate}}
        - {name: systemd, hostPath: {path: "/run/systemd", type: DirectoryOrCreate}}
        # The kubelet's folder has the volumes and secrets of every pod, of which berth needs none.
        - {name: hide-pods, emptyDir: {}}
        - {name: config, configMap: {name: berth}}
