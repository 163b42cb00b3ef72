{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "berth.serviceAccount" . }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
{{- end }}
{{- if .Values.rbac.create }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "berth.clusterName" . }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
rules:
  # To place a pod whole: the runtime shows one container at a time.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  {{- if not .Values.watchKubelet }}
  # To put a pod beside the devices of its resource claims.
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims], verbs: [get]}
  - {apiGroups: [resource.k8s.io], resources: [resourceslices], verbs: [list]}
  {{- end }}
  {{- if include "berth.openShift" . }}
  # No lesser SCC allows the machine's folders and network, root and a seccomp profile.
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [privileged], verbs: [use]}
  {{- end }}
  {{- if include "berth.enforcing" . }}
  # To say why a pod was refused.
  - {apiGroups: [""], resources: [pods/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- if .Values.publishTopology }}
  - {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [get, watch, create, update]}
  {{- end }}
  {{- end }}
  {{- if include "berth.publishing" . }}
  - {apiGroups: [berth.internal], resources: [machinestates], verbs: [get, watch, create, update]}
  {{- end }}
  {{- if or (include "berth.publishing" .) (and (include "berth.enforcing" .) .Values.publishTopology) }}
  # To have what it publishes deleted with its Kubernetes node.
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "berth.clusterName" . }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "berth.clusterName" . }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "berth.serviceAccount" . }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
