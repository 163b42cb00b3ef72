{{/* What the daemon and the scheduler need to serve metrics, as items to add to a list. */}}
{{- define "berth.metrics.args" }}
{{- if .Values.metrics.tlsSecret }}
- --tls-cert=/etc/berth-tls/tls.crt
- --tls-key=/etc/berth-tls/tls.key
{{- end }}
{{- if .Values.metrics.tokenSecret }}
- --token-file=/etc/berth-token/token
{{- end }}
{{- end }}

{{- define "berth.metrics.mounts" }}
{{- if .Values.metrics.tlsSecret }}
- {name: tls, mountPath: /etc/berth-tls, readOnly: true}
{{- end }}
{{- if .Values.metrics.tokenSecret }}
- {name: token, mountPath: /etc/berth-token, readOnly: true}
{{- end }}
{{- end }}

{{- define "berth.metrics.volumes" }}
{{- with .Values.metrics.tlsSecret }}
- {name: tls, secret: {secretName: {{ quote . }}}}
{{- end }}
{{- with .Values.metrics.tokenSecret }}
- {name: token, secret: {secretName: {{ quote . }}}}
{{- end }}
{{- end }}
