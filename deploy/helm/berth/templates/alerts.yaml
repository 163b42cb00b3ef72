{{- if .Values.metrics.alerts.enabled }}
{{- $own := printf "{namespace=%q, pod=~\"%s-[a-z0-9]+\"}" .Release.Namespace (include "berth.name" .) }}
{{- $alerts := list }}
{{- if not .Values.watchKubelet }}
{{- $alerts = list
  (list "BerthDisconnected" "2m" "critical" (printf "berth_runtime_connected%s == 0" $own) "New containers start unpinned.")
  (list "BerthContested" "10m" "critical" (printf "berth_contested_containers%s > 0" $own) "Something else sets containers' cpusets.")
  (list "BerthMisaligned" "15m" "warning" (printf "berth_misaligned_containers%s > 0" $own) "Containers run with less than they are due.")
  (list "BerthRefusing" "15m" "warning" (printf "rate(berth_refusals_total%s[10m]) > 0" $own) "A pod is refused again and again.")
}}
{{- end }}
{{- /* Otherwise the cluster may have no use for the CRD, which an upgrade does not add. */}}
{{- if and (include "berth.publishing" .) (or .Values.watchKubelet (include "berth.scheduler.values" . | fromYaml).enabled) }}
{{- $alerts = append $alerts (list "BerthStateStale" "10m" "warning" (printf "berth_state_current%s == 0" $own) "berth's scheduler is not told what is held.") }}
{{- end }}
{{- if include "berth.enforcing" . }}
{{- $alerts = append $alerts (list "BerthStandingBy" "1h" "warning" (printf "berth_enforcing%s == 0" $own) "The kubelet pins containers itself.") }}
{{- if include "berth.choosing" . }}
{{- $alerts = append $alerts (list "BerthNotChoosing" "15m" "warning" (printf "increase(berth_kubelet_choices_total%s[30m]) > 0" $own) "The kubelet chooses devices that berth is to choose.") }}
{{- end }}
{{- if .Values.publishTopology }}
{{- $alerts = append $alerts (list "BerthTopologyStale" "10m" "warning" (printf "berth_topology_current%s == 0 and berth_enforcing == 1" $own) "The scheduler is not told what is free.") }}
{{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "berth.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- merge (include "berth.labels" . | fromYaml) .Values.metrics.alerts.labels | toYaml | nindent 4 }}
spec:
  groups:
    - name: berth
      rules:
        {{- range $alerts }}
        - alert: {{ index . 0 }}
          for: {{ index . 1 }}
          labels: {severity: {{ index . 2 }}}
          expr: {{ index . 3 | quote }}
          annotations: {summary: {{ printf "berth on {{ $labels.node }}: %s" (index . 4) | quote }}}
        {{- end }}
        {{- if (include "berth.scheduler.values" . | fromYaml).enabled }}
        {{- $own = printf "{namespace=%q, pod=~\"%s-.+\"}" .Release.Namespace (include "berth.scheduler.name" .) }}
        - alert: BerthSchedulerDown
          for: 5m
          labels: {severity: critical}
          expr: {{ printf "absent(up%s == 1)" $own | quote }}
          annotations: {summary: "No replica of berth's scheduler answers, so its pods wait."}
        - alert: BerthSchedulerBlind
          for: 15m
          labels: {severity: warning}
          expr: {{ printf "max by (object) (berth_scheduler_machines{object=~\"stale|unreadable\", %s) > 0" (trimPrefix "{" $own) | quote }}
          annotations: {summary: {{ quote "Pods go unchecked to {{ $value }} machines whose objects are {{ $labels.object }}." }}}
        {{- end }}
{{- end }}
