{{- define "gpuward.name" -}}
{{- ternary .Release.Name (printf "%s-gpuward" .Release.Name) (contains "gpuward" .Release.Name) | trunc 50 | trimSuffix "-" -}}
{{- end }}

{{- /* quarantine.max_percent is a share of the nodes of all DaemonSets with this name label. */}}
{{- define "gpuward.selector" -}}
app.kubernetes.io/name: gpuward
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "gpuward.labels" -}}
{{ include "gpuward.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- /* Our labels, and some more. Takes the list (root, the further labels). */}}
{{- define "gpuward.labelsWith" -}}
{{- merge (include "gpuward.labels" (first .) | fromYaml) (last . | default dict) | toYaml }}
{{- end }}

{{- define "gpuward.image" -}}
{{- with .Values.image -}}
image: {{ ternary (printf "%s@%s" .repository .digest) (printf "%s:%v" .repository (.tag | default $.Chart.AppVersion)) (not (empty .digest)) | quote }}
imagePullPolicy: {{ .pullPolicy }}
{{- end }}
{{- end }}

{{- /* Takes the list (root, one of the Prometheus Operator's kinds). Not empty if the chart makes that kind. */}}
{{- define "gpuward.makes" -}}
{{- $root := first . }}
{{- $enabled := (get $root.Values (untitle (last .))).enabled | toString }}
{{- $served := $root.Capabilities.APIVersions.Has (printf "monitoring.coreos.com/v1/%s" (last .)) }}
{{- if or (eq $enabled "true") (and (eq $enabled "auto") $served) }}yes{{ end }}
{{- end }}

{{- /* Not empty where OpenShift's security context constraints (SCCs) decide which pods may run. */}}
{{- define "gpuward.onOpenShift" -}}
{{- $served := .Capabilities.APIVersions }}
{{- if or ($served.Has "security.openshift.io/v1") ($served.Has "security.openshift.io/v1/SecurityContextConstraints") }}yes{{ end }}
{{- end }}

{{- /* An RBAC binding, then the start of its role: the caller adds `rules`. With no `namespace`, both are cluster-wide.
It is for the service account `account`, or else for `subjects`. With neither there is no binding. */}}
{{- define "gpuward.grant" }}
{{- $metadata := dict "name" .name "labels" (include "gpuward.labels" .root | fromYaml) }}
{{- with .namespace }}{{ $_ := set $metadata "namespace" . }}{{ end }}
{{- with .annotations }}{{ $_ := set $metadata "annotations" . }}{{ end }}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) }}
{{- if or .account .subjects }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ .name }}}
subjects:
  {{- if .account }}
  - {kind: ServiceAccount, name: {{ .account }}, namespace: {{ .root.Release.Namespace | quote }}}
  {{- else }}
  {{- toYaml .subjects | nindent 2 }}
  {{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
{{- end }}

{{- /* The name of the object that holds one of the chart's files. Takes the list (root, path). */}}
{{- define "gpuward.nameOfFile" -}}
{{- $stem := base (last .) | trimSuffix (ext (last .)) | trimPrefix "gpuward-" | lower }}
{{- include "gpuward.name" (first .) }}-{{ regexReplaceAll "[^a-z0-9]+" $stem "-" }}
{{- end }}
