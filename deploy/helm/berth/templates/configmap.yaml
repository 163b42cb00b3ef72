{{- with .Values.config }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "berth.name" $ }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "berth.labels" $ | nindent 4 }}
data:
  config.yaml: |
    {{- merge (dict "apiVersion" "berth/v1" "kind" "Config") . | toYaml | nindent 4 }}
{{- end }}
