{{- $metrics := .Values.metrics }}
{{- $exposed := or $metrics.expose $metrics.podMonitor.enabled }}
{{- if .Values.watchKubelet }}
{{- range list "config" "observe" "reset" "steerInterrupts" }}
{{- if get $.Values . }}{{ fail (printf "with watchKubelet berth only reads the kubelet, so leave out %s or watchKubelet" .) }}{{ end }}
{{- end }}
{{- if not (include "berth.publishing" .) }}{{ fail "watchKubelet does nothing without publishState" }}{{ end }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: {{ include "berth.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "berth.selector" . | nindent 6 }}
  updateStrategy:
    # A machine has one ledger, so the old daemon must end before the new one starts.
    rollingUpdate: {maxSurge: 0, maxUnavailable: {{ toJson .Values.maxUnavailable }}}
  template:
    metadata:
      labels:
        {{- merge (include "berth.selector" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ include "berth.serviceAccount" . }}
      priorityClassName: {{ quote .Values.priorityClassName }}
      hostNetwork: true
      enableServiceLinks: false
      nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") .Values.nodeSelector | toJson }}
      affinity: {{ toJson .Values.affinity }}
      tolerations: {{ toJson .Values.tolerations }}
      {{- include "berth.pullSecrets" . | nindent 6 }}
      {{- if .Values.reset }}
      initContainers:
        - name: reset
          {{- include "berth.image" . | nindent 10 }}
          args:
            - reset
            - {{ printf "--cri-socket=%s" (include "berth.criSocket" .) | quote }}
            - {{ printf "--state-dir=%s" .Values.host.stateDir | quote }}
          resources: {{ toJson .Values.resources }}
          {{- include "berth.securityContext" . | nindent 10 }}
          {{- include "berth.mounts" . | nindent 10 }}
      {{- end }}
      containers:
        - name: berth
          {{- include "berth.image" . | nindent 10 }}
          args:
            - serve
            - {{ printf "--kubelet-dir=%s" .Values.host.kubeletDir | quote }}
            {{- if include "berth.usesDevicePluginDir" . }}
            - {{ printf "--kubelet-plugin-dir=%s" (include "berth.devicePluginDir" .) | quote }}
            {{- end }}
            {{- if or .Values.host.kubeletConfig .Values.host.kubeletConfigDir }}
            - {{ .Values.host.kubeletConfig | default (printf "%s/config.yaml" .Values.host.kubeletDir) | printf "--kubelet-config=%s" | quote }}
            {{- end }}
            {{- with .Values.host.kubeletConfigDir }}
            - {{ printf "--kubelet-config=%s" . | quote }}
            {{- end }}
            - --in-cluster
            - "--listen={{ if $exposed }}[$(HOST_IP)]{{ else }}127.0.0.1{{ end }}:{{ int .Values.port }}"
            {{- if .Values.watchKubelet }}
            - --watch-kubelet
            {{- else }}
            - {{ printf "--cri-socket=%s" (include "berth.criSocket" .) | quote }}
            - {{ printf "--nri-socket=%s" .Values.host.nriSocket | quote }}
            - {{ printf "--state-dir=%s" .Values.host.stateDir | quote }}
            {{- with .Values.containerdMetrics }}
            - {{ printf "--containerd-metrics=%s" . | quote }}
            {{- end }}
            {{- if .Values.config }}
            - --config=/etc/berth/config.yaml
            {{- end }}
            {{- if not (include "berth.enforcing" .) }}
            - --observe
            {{- else }}
            {{- if .Values.steerInterrupts }}
            - --steer-interrupts
            {{- end }}
            {{- if not (include "berth.publishing" .) }}
            - --publish-state=false
            {{- end }}
            {{- end }}
            {{- if not .Values.publishTopology }}
            - --publish-topology=false
            {{- end }}
            {{- end }}
            {{- include "berth.metrics.args" . | indent 12 }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: HOST_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            {{- with .Values.apiServer }}
            - {name: KUBERNETES_SERVICE_HOST, value: {{ quote .host }}}
            - {name: KUBERNETES_SERVICE_PORT, value: {{ int .port | quote }}}
            {{- end }}
          ports:
            - {name: metrics, containerPort: {{ int .Values.port }}}
          {{- range $probe, $path := dict "livenessProbe" "/healthz" "readinessProbe" "/readyz" }}
          {{ $probe }}:
            httpGet:
              {{- if not $exposed }}
              host: 127.0.0.1
              {{- end }}
              port: metrics
              path: {{ $path }}
              scheme: {{ if $metrics.tlsSecret }}HTTPS{{ else }}HTTP{{ end }}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: {{ if eq $probe "livenessProbe" }}12{{ else }}3{{ end }}
          {{- end }}
          resources: {{ toJson .Values.resources }}
          {{- include "berth.securityContext" . | nindent 10 }}
          {{- include "berth.mounts" . | nindent 10 }}
        {{- if include "berth.choosing" . }}
        # It outlives the other container, to hand the devices back should that be killed.
        - name: guard
          {{- include "berth.image" . | nindent 10 }}
          args:
            - guard
            - {{ printf "--kubelet-dir=%s" .Values.host.kubeletDir | quote }}
            - {{ printf "--kubelet-plugin-dir=%s" (include "berth.devicePluginDir" .) | quote }}
          resources: {{ toJson .Values.resources }}
          {{- include "berth.securityContext" . | nindent 10 }}
          {{- include "berth.mounts" . | nindent 10 }}
        {{- end }}
      volumes:
        {{- range $name, $folder := include "berth.hostFolders" . | fromYaml }}
        - {name: {{ $name }}, hostPath: {path: {{ quote $folder.path }}, type: {{ $folder.type }}}}
        {{- end }}
        # The kubelet's folder has the volumes and secrets of every pod, and the sockets of CSI drivers. berth needs none.
        - {name: hide-pods, emptyDir: {}}
        - {name: hide-plugins, emptyDir: {}}
        {{- if .Values.config }}
        - {name: config, configMap: {name: {{ include "berth.name" . }}}}
        {{- end }}
        {{- include "berth.metrics.volumes" . | indent 8 }}
