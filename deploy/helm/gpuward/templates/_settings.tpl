{{- /* The user's settings, merged over those that the pod's mounts need. It is JSON, because toYaml drops a
value's last newline. */}}
{{- define "gpuward.settings" -}}
{{- $ours := include "gpuward.podSettings" . | fromYaml }}
{{- range $section, $files := .Values.secretFiles }}
{{- range $key, $_ := $files }}
{{- $ours = merge $ours (dict $section (dict $key (printf "/etc/gpuward/secrets/%s/%s" $section $key))) }}
{{- end }}
{{- end }}
{{- $given := deepCopy (.Values.settings | default dict) }}
{{- include "gpuward.dropUnset" $given }}
{{- mergeOverwrite $ours $given | toJson }}
{{- end }}

{{- define "gpuward.dropUnset" -}}
{{- range $key, $value := . }}
{{- if kindIs "map" $value }}{{ include "gpuward.dropUnset" $value }}
{{- else if or (kindIs "invalid" $value) (eq (toString $value) "") }}{{ $_ := unset $ $key }}
{{- end }}
{{- end }}
{{- end }}

{{- define "gpuward.podSettings" -}}
http:
  listen: ":9400"
  {{- if .Values.webConfig.secretNames }}
  web_config_file: {{ printf "/etc/gpuward/web/%s" .Values.webConfig.key | quote }}
  {{- end }}
host:
  root: /host
  kernel_log: /host/dev/kmsg
  sysfs: /host/sys
  procfs: /host/proc
  validations: /host/run/nvidia/validations
kubernetes:
  namespace: {{ .Release.Namespace | quote }}
{{- with .Values.dcgmCounters }}
{{- if and .csv .configMap.name }}
{{- fail "give dcgmCounters.csv or dcgmCounters.configMap.name, not both" }}
{{- else if or .csv .configMap.name }}
compat:
  dcgm: {enabled: true, counters: /etc/gpuward/counters/counters.csv}
{{- end }}
{{- end }}
{{- end }}

{{- /*
Turns settings into `env` entries. Takes the list (name, value).
They are variables and not a file, so that `kubectl exec POD -- gpuward doctor` sees what the agent
sees. The kubelet expands $(NAME) in them, unless the $ is doubled.
*/}}
{{- define "gpuward.variables" -}}
{{- $name := first . }}
{{- $value := last . }}
{{- if and (kindIs "map" $value) (ne $name "GPUWARD_HEALTH__OVERRIDES") }}
{{- range $key, $inner := $value }}
{{- include "gpuward.variables" (list (printf "%s%s%s" $name (ternary "_" "__" (eq $name "GPUWARD")) (upper $key)) $inner) }}
{{- end }}
{{- else }}
- name: {{ $name }}
  value: {{ ternary $value (toRawJson $value) (kindIs "string" $value) | replace "$" "$$" | toJson }}
{{- end }}
{{- end }}

{{- /* Each port's name and number, as YAML. */}}
{{- define "gpuward.ports" -}}
{{- $settings := include "gpuward.settings" . | fromYaml -}}
metrics: {{ regexFind "[0-9]+$" (toString $settings.http.listen) }}
{{- if dig "compat" "dcu" "enabled" false $settings }}
dcu-metrics: {{ regexFind "[0-9]+$" (dig "compat" "dcu" "listen" ":16080" $settings | toString) }}
{{- end }}
{{- end }}

{{- /* Each role and the key of its taint, as YAML. */}}
{{- define "gpuward.taintKeys" -}}
{{- $given := dig "quarantine" "keys" dict (include "gpuward.settings" . | fromYaml) }}
{{- range $role := list "unhealthy" "degraded" "unvalidated" }}
{{ $role }}: {{ get $given $role | default (printf "gpuward.io/%s" $role) | toString | trim | quote }}
{{- end }}
{{- end }}
