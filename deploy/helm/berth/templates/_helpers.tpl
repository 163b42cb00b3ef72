{{- define "berth.name" -}}
{{ ternary .Release.Name (printf "%s-berth" .Release.Name) (contains "berth" .Release.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{/* Objects outside a namespace name it, so that releases in two do not collide. */}}
{{- define "berth.clusterName" -}}
{{ .Release.Namespace }}.{{ include "berth.name" . }}
{{- end }}

{{- define "berth.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (include "berth.name" .) }}
{{- end }}

{{- define "berth.selector" -}}
app.kubernetes.io/name: berth
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "berth.labels" -}}
{{ include "berth.selector" . }}
{{ include "berth.origin" . }}
{{- end }}

{{- define "berth.origin" -}}
app.kubernetes.io/version: {{ .Chart.AppVersion | replace "+" "_" | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* "true" if the daemon changes anything, and otherwise empty. */}}
{{- define "berth.enforcing" -}}
{{ if and .Values.config (not .Values.observe) (not .Values.reset) }}true{{ end }}
{{- end }}

{{/* Not empty if the daemon keeps a MachineState. Under --reuse-values, publishState can be absent. */}}
{{- define "berth.publishing" -}}
{{ if and (or .Values.watchKubelet (include "berth.enforcing" .)) (ne (toString .Values.publishState) "false") }}true{{ end }}
{{- end }}

{{- define "berth.openShift" -}}
{{ if or .Values.rbac.openShift (.Capabilities.APIVersions.Has "security.openshift.io/v1") }}true{{ end }}
{{- end }}

{{/* Not empty if admission policies narrow what RBAC allows. */}}
{{- define "berth.policies" -}}
{{ if and .Values.rbac.create .Values.rbac.ownNodeOnly (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}true{{ end }}
{{- end }}

{{- define "berth.criSocket" -}}
{{ .Values.host.criSocket | default (get (dict "containerd" "/run/containerd/containerd.sock" "crio" "/var/run/crio/crio.sock") .Values.runtime) }}
{{- end }}

{{- define "berth.image" -}}
{{- $image := .Values.image -}}
image: "{{ $image.repository }}{{ if $image.digest }}@{{ $image.digest }}{{ else }}:{{ $image.tag | default .Chart.AppVersion }}{{ end }}"
imagePullPolicy: {{ $image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{- define "berth.pullSecrets" -}}
{{- with .Values.image.pullSecrets -}}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Not empty if berth stands before device plugins. */}}
{{- define "berth.choosing" -}}
{{- if and (include "berth.enforcing" .) .Values.config.chooseDevices }}true{{ end }}
{{- end }}

{{/* An upgrade with --reuse-values brings in no new default. */}}
{{- define "berth.devicePluginDir" -}}
{{- .Values.host.devicePluginDir | default "/var/lib/kubelet/device-plugins" }}
{{- end }}

{{/* Not empty if the daemon needs that folder by itself. To publish, it reads the kubelet's list of devices there. */}}
{{- define "berth.usesDevicePluginDir" -}}
{{- $apart := ne (include "berth.devicePluginDir" .) (printf "%s/device-plugins" .Values.host.kubeletDir) }}
{{- if or (include "berth.choosing" .) (and $apart (include "berth.publishing" .)) }}true{{ end }}
{{- end }}

{{/* Root owns the sockets and the cgroups, so being root is enough, with no capability. */}}
{{- define "berth.securityContext" -}}
securityContext:
  runAsUser: 0
  readOnlyRootFilesystem: true
  {{- if .Values.steerInterrupts }}
  privileged: true
  {{- else }}
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
  seLinuxOptions: {type: spc_t}
  {{- end }}
{{- end }}

{{/*
The machine's folders that the pod mounts, by name. A socket is reached through its
folder, because a restarted runtime makes a new one.
*/}}
{{- define "berth.hostFolders" -}}
{{- $host := .Values.host }}
{{- $writes := or (include "berth.enforcing" .) .Values.reset }}
{{- $cri := dir (include "berth.criSocket" .) }}
kubelet: {path: {{ quote $host.kubeletDir }}, type: Directory, follow: true}
{{- if include "berth.choosing" . }}
device-plugins: {path: {{ include "berth.devicePluginDir" . | quote }}, type: Directory, write: true}
{{- else if include "berth.usesDevicePluginDir" . }}
device-plugins: {path: {{ include "berth.devicePluginDir" . | quote }}, type: DirectoryOrCreate}
{{- end }}
{{- /* The file alone: its folder can have the control plane's keys, or every pod's volumes. */}}
{{- range $name, $config := dict "kubelet-config" (list $host.kubeletConfig "File") "kubelet-drop-ins" (list $host.kubeletConfigDir "Directory") }}
{{- if and (first $config) (not (hasPrefix (printf "%s/" $host.kubeletDir) (first $config))) }}
{{ $name }}: {path: {{ first $config | quote }}, type: {{ last $config }}}
{{- end }}
{{- end }}
{{- if not .Values.watchKubelet }}
cri: {path: {{ quote $cri }}, type: Directory, follow: true}
{{- if ne $cri (dir $host.nriSocket) }}
nri: {path: {{ dir $host.nriSocket | quote }}, type: DirectoryOrCreate}
{{- end }}
cgroups: {path: /sys/fs/cgroup, type: Directory, write: {{ not (not $writes) }}}
{{- if $writes }}
state: {path: {{ quote $host.stateDir }}, type: DirectoryOrCreate, write: true}
{{- if $host.systemd }}
systemd: {path: /run/systemd, type: DirectoryOrCreate}
{{- end }}
{{- if .Values.steerInterrupts }}
isolation: {path: /run/berth, type: DirectoryOrCreate, write: true}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "berth.mounts" -}}
volumeMounts:
  {{- range $name, $folder := include "berth.hostFolders" . | fromYaml }}
  - name: {{ $name }}
    mountPath: {{ quote $folder.path }}
    readOnly: {{ not $folder.write }}
    {{- if $folder.follow }}
    mountPropagation: {{ $.Values.host.mountPropagation }}
    {{- end }}
  {{- end }}
  - {name: hide-pods, mountPath: {{ printf "%s/pods" .Values.host.kubeletDir | quote }}, readOnly: true}
  - {name: hide-plugins, mountPath: {{ printf "%s/plugins" .Values.host.kubeletDir | quote }}, readOnly: true}
  {{- if .Values.config }}
  - {name: config, mountPath: /etc/berth, readOnly: true}
  {{- end }}
  {{- include "berth.metrics.mounts" . | indent 2 }}
{{- end }}
