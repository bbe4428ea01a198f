{{- /* Finds settings that are each valid, but together stop the agent. Prints one line for each conflict. */}}
{{- define "gpuward.conflicts" -}}
{{- $settings := include "gpuward.settings" . | fromYaml }}
{{- $ports := include "gpuward.ports" . | fromYaml }}
{{- if eq (toString $ports.metrics) (toString (get $ports "dcu-metrics")) }}
- settings.compat.dcu.listen: it needs a port other than that of http.listen
{{- end }}

{{- $roles := dict "gpuward.io/maintenance" "maintenance" }}
{{- $keys := include "gpuward.taintKeys" . | fromYaml }}
{{- range $role, $_ := $keys }}
  {{- $_ := set $roles (printf "gpuward.io/%s" $role) $role }}
{{- end }}
{{- range $role, $key := $keys }}
  {{- $other := get $roles $key | default $role }}
  {{- if ne $other $role }}
- settings.quarantine.keys: {{ $role }} has the {{ $other }} taint's key; give each taint a key of its own
  {{- end }}
  {{- $_ := set $roles $key $other }}
{{- end }}

{{- /* An output that has variables in `extraEnv` is not checked: they may supply what seems missing. */}}
{{- $variables := toJson .Values.extraEnv | upper }}
{{- $mqtt := $settings.mqtt | default dict }}
{{- if and $mqtt.url (not (contains "GPUWARD_MQTT__" $variables)) }}
  {{- include "gpuward.tlsConflicts" (list "mqtt" $mqtt $mqtt.url "mqtts|ssl") }}
  {{- if and $mqtt.password_file (not (hasKey $mqtt "username")) (not $mqtt.username_file) }}
- settings.mqtt: it has a password, but no username
  {{- end }}
{{- end }}
{{- $otlp := $settings.otlp | default dict }}
{{- if not (regexMatch "GPUWARD_OTLP__|OTEL_" $variables) }}
  {{- range list $otlp.metrics_endpoint $otlp.logs_endpoint | uniq }}
    {{- with . | default $otlp.endpoint }}
      {{- include "gpuward.tlsConflicts" (list "otlp" $otlp . "https") }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{- /* Takes the list (the output's name, its settings, its URL, the schemes that mean TLS). */}}
{{- define "gpuward.tlsConflicts" -}}
{{- $output := index . 1 }}
{{- $isSecure := regexMatch (printf `(?i)^\s*(%s)://` (last .)) (index . 2) }}
{{- if and (or $output.ca_file $output.cert_file $output.key_file) (not $isSecure) }}
- settings.{{ first . }}: it has certificates, but its URL is not {{ last . | splitList "|" | first }}://
{{- else if and $output.key_file (not $output.cert_file) }}
- settings.{{ first . }}: it has a key_file, but no cert_file
{{- end }}
{{- end }}
