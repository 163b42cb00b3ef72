{{- $scheduler := include "berth.scheduler.values" . | fromYaml }}
{{- if $scheduler.enabled }}
{{- $name := include "berth.scheduler.clusterName" . }}
{{- $labels := include "berth.scheduler.labels" . | fromYaml | toJson }}
{{- $account := dict "kind" "ServiceAccount" "name" (include "berth.scheduler.name" .) "namespace" .Release.Namespace }}
apiVersion: v1
kind: ServiceAccount
{{ include "berth.scheduler.metadata" . }}
{{- if .Values.rbac.create }}
---
# What the extender needs beyond the roles of a kube-scheduler.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $name }}, labels: {{ $labels }}}
rules:
  - {apiGroups: [berth.internal], resources: [machinestates], verbs: [list, watch]}
  # To wake a waiting pod when there is room for it.
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  {{- if or $scheduler.preempt $scheduler.evictStuck }}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  {{- end }}
  {{- if $scheduler.allocateClaims }}
  # kube-scheduler's own role writes claims, and reads these only if its Kubernetes has them.
  - {apiGroups: [resource.k8s.io], resources: [devicetaintrules], verbs: [list, watch]}
  {{- end }}
{{- range $suffix, $role := dict "" $name ".pods" "system:kube-scheduler" ".volumes" "system:volume-scheduler" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ $name }}{{ $suffix }}, labels: {{ $labels }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
subjects: [{{ toJson $account }}]
{{- end }}
---
# In kube-system, two releases with one scheduler name still have one leader.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ $name }}, namespace: kube-system, labels: {{ $labels }}}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ $scheduler.name }}-scheduler], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ $name }}, namespace: kube-system, labels: {{ $labels }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: [{{ toJson $account }}]
{{- end }}
{{- if include "berth.policies" . }}
---
# RBAC cannot say "only an annotation", and whoever can patch a pod can change its image.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: {{ $name }}, labels: {{ $labels }}}
spec:
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [UPDATE]}
  matchConditions:
    - name: from-the-scheduler
      expression: request.userInfo.username == "system:serviceaccount:{{ $account.namespace }}:{{ $account.name }}"
  variables:
    - {name: now, expression: "object.metadata.?annotations.orValue({})"}
    - {name: was, expression: "oldObject.metadata.?annotations.orValue({})"}
  validations:
    - expression: >-
        object.spec == oldObject.spec &&
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers &&
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        [variables.now, variables.was].all(keys, keys.all(key, key.startsWith("scheduler.berth/") || variables.now[?key] == variables.was[?key]))
      message: berth's scheduler may change only a pod's annotations under scheduler.berth/
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: {{ $name }}, labels: {{ $labels }}}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
{{- end }}
