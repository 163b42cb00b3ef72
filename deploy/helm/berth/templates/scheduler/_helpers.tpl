{{/* The value "scheduler" over its defaults, as an upgrade with --reuse-values brings in none. */}}
{{- define "berth.scheduler.values" -}}
{{- $values := dict "enabled" false "name" "berth" "replicas" 2 "priorityClassName" "system-cluster-critical"
  "resources" (dict "requests" (dict "cpu" "100m" "memory" "128Mi"))
  "image" dict "nodeSelector" dict "affinity" dict "tolerations" list "podLabels" dict "podAnnotations" dict }}
{{- range $key, $value := .Values.scheduler }}{{ $_ := set $values $key $value }}{{ end }}
{{- toYaml $values }}
{{- end }}

{{- define "berth.scheduler.name" -}}
{{ include "berth.name" . | trunc 53 | trimSuffix "-" }}-scheduler
{{- end }}

{{- define "berth.scheduler.clusterName" -}}
{{ include "berth.clusterName" . }}.scheduler
{{- end }}

{{/* The DaemonSet's selector cannot change, so this name keeps these pods out of it. */}}
{{- define "berth.scheduler.selector" -}}
app.kubernetes.io/name: berth-scheduler
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "berth.scheduler.labels" -}}
{{ include "berth.scheduler.selector" . }}
{{ include "berth.origin" . }}
{{- end }}

{{- define "berth.scheduler.metadata" -}}
metadata:
  name: {{ include "berth.scheduler.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "berth.scheduler.labels" . | nindent 4 }}
{{- end }}

{{/* What the pod's three containers have alike. */}}
{{- define "berth.scheduler.container" -}}
resources: {{ (include "berth.scheduler.values" . | fromYaml).resources | toJson }}
securityContext: {readOnlyRootFilesystem: true, allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
{{- end }}
