{{- $metrics := .Values.metrics }}
{{- if $metrics.podMonitor.enabled }}
{{- range $part := list "berth" (ternary "berth.scheduler" "" (include "berth.scheduler.values" . | fromYaml).enabled) | compact }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include (print $part ".name") $ }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- merge (include (print $part ".labels") $ | fromYaml) $metrics.podMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include (print $part ".selector") $ | nindent 6 }}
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
{{- end }}
