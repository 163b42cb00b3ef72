{{- $metrics := .Values.metrics }}
{{- if $metrics.podMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "berth.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- merge (include "berth.labels" . | fromYaml) $metrics.podMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "berth.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ $metrics.podMonitor.interval }}
      relabelings:
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
      {{- if $metrics.tlsSecret }}
      scheme: https
      tlsConfig: {{ toJson $metrics.podMonitor.tlsConfig }}
      {{- end }}
      {{- with $metrics.tokenSecret }}
      authorization:
        credentials: {name: {{ quote . }}, key: token}
      {{- end }}
{{- end }}
