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
{{- with include "gpuward.rebootSettings" . | fromYaml }}{{ $_ := set $ours "repair" . }}{{ end }}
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

{{- /* The settings in a tree, as JSON by dotted key. Takes the list (the rules by dotted key, the tree). */}}
{{- define "gpuward.byKey" -}}
{{- $found := dict }}
{{- range $name, $_ := first . }}
  {{- $value := last $ }}
  {{- range splitList "." $name }}
    {{- $value = get ($value | default dict) . }}
  {{- end }}
  {{- $isUnset := or (kindIs "invalid" $value) (has (toString $value) (list "" "null")) }}
  {{- if not (or $isUnset (and (kindIs "map" $value) (empty $value))) }}
    {{- $_ := set $found $name $value }}
  {{- end }}
{{- end }}
{{- toJson $found }}
{{- end }}

{{- /*
The `env` entries for the settings that are read only at the start, so that a change of one rolls the
pods. The kubelet expands $(NAME) in them, unless the $ is doubled.
*/}}
{{- define "gpuward.variables" -}}
{{- $rules := (.Files.Get "files/setting-rules.json" | fromJson).settings }}
{{- $ownKeys := dict "host.root" dict "http.web_config_file" dict "kubernetes.namespace" dict }}
{{- $rules = merge $ownKeys $rules }}
{{- range $name, $value := include "gpuward.byKey" (list $rules (include "gpuward.settings" . | fromYaml)) | fromJson }}
{{- if not (get $rules $name).isPolicy }}
- name: GPUWARD_{{ replace "." "__" $name | upper }}
  value: {{ ternary $value (toRawJson $value) (kindIs "string" $value) | replace "$" "$$" | toJson }}
{{- end }}
{{- end }}
{{- end }}

{{- /* The file of the other settings, which the agents follow while they run. */}}
{{- define "gpuward.policyFile" -}}
{{- $rules := (.Files.Get "files/setting-rules.json" | fromJson).settings }}
{{- range $name, $value := include "gpuward.byKey" (list $rules (include "gpuward.settings" . | fromYaml)) | fromJson }}
{{- $rule := get $rules $name }}
{{- if not $rule.isPolicy }}
{{- else if and $rule.nested (kindIs "string" $value) (regexMatch `^\s*[\[{]` (toString $value)) }}
{{- /* It is YAML in a string, as a variable takes it. */}}
{{ $name }}: {{- trim $value | nindent 2 }}
{{- else }}
{{ $name }}: {{ toPrettyJson $value | indent 2 | trim }}
{{- end }}
{{- end }}
{{- end }}

{{- define "gpuward.policyFolder" -}}
/etc/gpuward/policy
{{- end }}

{{- /* The fleet's settings and then each pool's own, as a JSON list. */}}
{{- define "gpuward.allSettings" -}}
{{- $settings := include "gpuward.settings" . | fromYaml }}
{{- $all := list $settings }}
{{- range $settings.pools }}
{{- $all = append $all (.settings | default dict) }}
{{- end }}
{{- toJson $all }}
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
