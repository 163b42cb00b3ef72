{{- $metrics := .Values.metrics }}
{{- $exposed := or $metrics.expose $metrics.podMonitor.enabled }}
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
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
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
            - {{ printf "--cri-socket=%s" (include "berth.criSocket" .) | quote }}
            - {{ printf "--nri-socket=%s" .Values.host.nriSocket | quote }}
            - {{ printf "--kubelet-dir=%s" .Values.host.kubeletDir | quote }}
            - {{ printf "--state-dir=%s" .Values.host.stateDir | quote }}
            {{- if include "berth.choosing" . }}
            - {{ printf "--kubelet-plugin-dir=%s" (include "berth.devicePluginDir" .) | quote }}
            {{- end }}
            - --in-cluster
            - "--listen={{ if $exposed }}[$(HOST_IP)]{{ else }}127.0.0.1{{ end }}:{{ int .Values.port }}"
            {{- with .Values.containerdMetrics }}
            - {{ printf "--containerd-metrics=%s" . | quote }}
            {{- end }}
            {{- if .Values.config }}
            - --config=/etc/berth/config.yaml
            {{- end }}
            {{- if not (include "berth.enforcing" .) }}
            - --observe
            {{- else if .Values.steerInterrupts }}
            - --steer-interrupts
            {{- end }}
            {{- if not .Values.publishTopology }}
            - --publish-topology=false
            {{- end }}
            {{- if $metrics.tlsSecret }}
            - --tls-cert=/etc/berth-tls/tls.crt
            - --tls-key=/etc/berth-tls/tls.key
            {{- end }}
            {{- if $metrics.tokenSecret }}
            - --token-file=/etc/berth-token/token
            {{- end }}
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
        # The kubelet's folder has the volumes and secrets of every pod, of which berth needs none.
        - {name: hide-pods, emptyDir: {}}
        {{- if .Values.config }}
        - {name: config, configMap: {name: {{ include "berth.name" . }}}}
        {{- end }}
        {{- with $metrics.tlsSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- with $metrics.tokenSecret }}
        - {name: token, secret: {secretName: {{ quote . }}}}
        {{- end }}
