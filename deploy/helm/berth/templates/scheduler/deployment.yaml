{{- $scheduler := include "berth.scheduler.values" . | fromYaml }}
{{- if $scheduler.enabled }}
{{- if eq $scheduler.name "kube" }}{{ fail "scheduler.name cannot be kube, as the lease kube-scheduler is the default scheduler's" }}{{ end }}
{{- $image := $scheduler.image }}
{{- $repository := required "set scheduler.image.repository to where your cluster gets the stock kube-scheduler; `kubeadm config images list` names the public one" $image.repository }}
{{- /* A vendor's suffix, as in v1.34.1-gke.1000, is in no tag of the stock image. */}}
{{- $tag := $image.tag | default (regexFind "^v[0-9]+\\.[0-9]+\\.[0-9]+" .Capabilities.KubeVersion.Version) }}
{{- $scheme := ternary "HTTPS" "HTTP" (not (not .Values.metrics.tlsSecret)) }}
{{- $selector := include "berth.scheduler.selector" . | fromYaml }}
{{- $extender := "--listen=127.0.0.1:9478" }}
{{- $monitor := 9479 }}
{{- $annotations := dict "kubectl.kubernetes.io/default-container" "berth-scheduler" }}
{{- with $scheduler.config }}
{{- /* kube-scheduler reads its config once, so a change must make new pods. */}}
{{- $_ := set $annotations "checksum/config" (toJson . | sha256sum) }}
apiVersion: v1
kind: ConfigMap
{{ include "berth.scheduler.metadata" $ }}
data:
  base.yaml: |
    {{- merge (deepCopy .) (dict "apiVersion" "kubescheduler.config.k8s.io/v1" "kind" "KubeSchedulerConfiguration") | toYaml | nindent 4 }}
---
{{- end }}
apiVersion: apps/v1
kind: Deployment
{{ include "berth.scheduler.metadata" . }}
spec:
  replicas: {{ int $scheduler.replicas }}
  selector: {matchLabels: {{ toJson $selector }}}
  template:
    metadata:
      labels: {{ merge (dict) $selector $scheduler.podLabels | toJson }}
      annotations: {{ merge $annotations $scheduler.podAnnotations | toJson }}
    spec:
      serviceAccountName: {{ include "berth.scheduler.name" . }}
      priorityClassName: {{ quote $scheduler.priorityClassName }}
      enableServiceLinks: false
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") $scheduler.nodeSelector | toJson }}
      affinity: {{ toJson $scheduler.affinity }}
      tolerations: {{ toJson $scheduler.tolerations }}
      topologySpreadConstraints:
        - {topologyKey: kubernetes.io/hostname, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {{ toJson $selector }}}, matchLabelKeys: [pod-template-hash]}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
        {{- /* OpenShift chooses the user. */}}
        {{- if not (include "berth.openShift" .) }}
        runAsUser: 65532
        runAsGroup: 65532
        {{- end }}
      {{- include "berth.pullSecrets" . | nindent 6 }}
      initContainers:
        - name: config
          {{- include "berth.image" . | nindent 10 }}
          command: [berth-scheduler]
          args:
            - config
            - {{ $extender }}
            - --scheduler-name={{ $scheduler.name }}
            - --output-file=/etc/kube-scheduler/config.yaml
            {{- if $scheduler.config }}
            - --base=/etc/berth/base.yaml
            {{- end }}
          {{- include "berth.scheduler.container" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/kube-scheduler}
            {{- if $scheduler.config }}
            - {name: base, mountPath: /etc/berth, readOnly: true}
            {{- end }}
      containers:
        - name: berth-scheduler
          {{- include "berth.image" . | nindent 10 }}
          command: [berth-scheduler]
          args:
            - {{ $extender }}
            - --scheduler-name={{ $scheduler.name }}
            - "--monitor-listen=[$(POD_IP)]:{{ $monitor }}"
            {{- if $scheduler.preempt }}
            - --preempt
            {{- end }}
            {{- if $scheduler.allocateClaims }}
            - --allocate-claims
            {{- end }}
            {{- with $scheduler.evictStuck }}
            - --evict-stuck={{ . }}
            {{- end }}
            {{- include "berth.metrics.args" . | indent 12 }}
            {{- range $scheduler.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports:
            - {name: metrics, containerPort: {{ $monitor }}}
          livenessProbe: {httpGet: {port: {{ $monitor }}, path: /healthz, scheme: {{ $scheme }}}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {port: {{ $monitor }}, path: /readyz, scheme: {{ $scheme }}}, timeoutSeconds: 5}
          {{- include "berth.scheduler.container" . | nindent 10 }}
          {{- with include "berth.metrics.mounts" . }}
          volumeMounts:
            {{- indent 12 . }}
          {{- end }}
        - name: kube-scheduler
          image: "{{ $repository }}{{ if $image.digest }}@{{ $image.digest }}{{ else }}:{{ $tag }}{{ end }}"
          terminationMessagePolicy: FallbackToLogsOnError
          command: [kube-scheduler]
          args:
            - --config=/etc/kube-scheduler/config.yaml
            # Its own metrics then take a token, and it needs no role to read the cluster's client CA.
            - --authentication-skip-lookup
            {{- range $scheduler.kubeSchedulerArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: https, containerPort: 10259}
          # It binds nothing without its extender. Ending it then hands the lease to the other replica.
          livenessProbe: {httpGet: {port: {{ $monitor }}, path: /healthz, scheme: {{ $scheme }}}, timeoutSeconds: 5, failureThreshold: 6}
          readinessProbe: {httpGet: {port: 10259, path: /healthz, scheme: HTTPS}, timeoutSeconds: 5}
          {{- include "berth.scheduler.container" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/kube-scheduler, readOnly: true}
      volumes:
        - {name: config, emptyDir: {medium: Memory}}
        {{- if $scheduler.config }}
        - {name: base, configMap: {name: {{ include "berth.scheduler.name" . }}}}
        {{- end }}
        {{- include "berth.metrics.volumes" . | indent 8 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "berth.scheduler.metadata" . }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector: {matchLabels: {{ toJson $selector }}}
{{- end }}
