{{- /*
Finds the rows of dcgmCounters.csv whose field or type is misspelt, one line for each. It checks only
rows in plain ASCII that start as DCGM's fields do: the agent also takes titles and other encodings.
*/}}
{{- define "gpuward.badCounters" -}}
{{- $rules := (.Files.Get "files/setting-rules.json" | fromJson).counters }}
{{- $isRead := dig "compat" "dcgm" "enabled" false (include "gpuward.settings" . | fromYaml) }}
{{- range $position, $line := regexSplit `\r\n?|\n` (ternary (.Values.dcgmCounters.csv | default "") "" $isRead) -1 }}
  {{- $row := regexFind `(?i)^[\s\x{feff}]*["']?dcgm_(fi|exp)_[ -~\t]*` $line | replace "\ufeff" "" | trim }}
  {{- if $row }}
    {{- $field := regexReplaceAll (printf "^%s" $rules.row) $row "${1}" | upper }}
    {{- $type := regexReplaceAll (printf "^%s" $rules.row) $row "${2}" | lower }}
    {{- $where := printf "dcgmCounters.csv, line %d" (add1 $position) }}
    {{- if not (or (has $field $rules.fields) (has (regexReplaceAll `\d+` $field "#") $rules.fields)) }}
- {{ $where }}: there is no field {{ trunc 100 $field }}; `gpuward compat check` suggests the nearest
    {{- else if and $type (not (has $type $rules.types)) }}
- {{ $where }}: write gauge, counter or label after the field
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
