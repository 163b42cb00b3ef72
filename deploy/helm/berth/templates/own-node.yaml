{{- /* RBAC cannot say "its own Kubernetes node", but a pod's token names that. */}}
{{- if include "berth.policies" . }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ include "berth.clusterName" . }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [berth.internal], apiVersions: ["*"], resources: [machinestates], operations: [CREATE, UPDATE]}
      - {apiGroups: [topology.node.k8s.io], apiVersions: ["*"], resources: [noderesourcetopologies], operations: [CREATE, UPDATE]}
      - {apiGroups: [""], apiVersions: [v1], resources: [pods/status], operations: [UPDATE]}
  matchConditions:
    - name: from-a-pod-of-berth
      expression: >-
        request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ include "berth.serviceAccount" . }}" &&
        has(request.userInfo.extra) && "authentication.kubernetes.io/node-name" in request.userInfo.extra
  validations:
    - expression: >-
        (request.resource.resource == "pods" ? object.spec.?nodeName.orValue("") : object.metadata.name)
        in request.userInfo.extra["authentication.kubernetes.io/node-name"]
      message: berth may write only what belongs to its own Kubernetes node
      reason: Forbidden
    # A write to the status can carry these along, and labels decide who selects a pod.
    - expression: >-
        request.resource.resource != "pods" ||
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?annotations == oldObject.metadata.?annotations &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers
      message: berth may not change a pod's labels, annotations or finalizers
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ include "berth.clusterName" . }}
  labels:
    {{- include "berth.labels" . | nindent 4 }}
spec:
  policyName: {{ include "berth.clusterName" . }}
  validationActions: [Deny]
{{- end }}
