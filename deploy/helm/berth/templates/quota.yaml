{{- /* Outside kube-system, GKE admits a critical pod only where a quota names its class. */}}
{{- $scheduler := include "berth.scheduler.values" . | fromYaml }}
{{- $classes := list .Values.priorityClassName (ternary $scheduler.priorityClassName "" $scheduler.enabled) | compact | uniq }}
{{- if and $classes (or .Values.priorityClassQuota (contains "-gke." .Capabilities.KubeVersion.Version)) }}
apiVersion: v1
kind: ResourceQuota
metadata:
  name: {{ include "berth.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
spec:
  # It is to limit nothing.
  hard: {pods: 1G}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: {{ toJson $classes }}}
{{- end }}
