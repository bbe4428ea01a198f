{{- /* Finds mistakes in `health.rules` and in `scripts`, as _check.tpl does in the other settings. */}}
{{- define "gpuward.check.rules" -}}
{{- $reasons := list }}
{{- range $position, $one := .value }}
  {{- $checked := dict "name" (printf "%s[%d]" $.name $position) }}
  {{- $reason := toString $one.reason | trim }}
  {{- if has $reason $reasons }}
    {{- include "gpuward.wrong" (list $checked "another rule has its reason; `log` takes a list") }}
  {{- end }}
  {{- $reasons = append $reasons $reason }}

  {{- $kinds := list }}
  {{- $strayKeys := list }}
  {{- range $kind, $itsKeys := $.rule.keysOfKind }}
    {{- if hasKey $one $kind }}
      {{- $kinds = append $kinds $kind }}
    {{- else }}
      {{- range $itsKeys }}{{ if hasKey $one . }}{{ $strayKeys = append $strayKeys . }}{{ end }}{{ end }}
    {{- end }}
  {{- end }}
  {{- if ne (len $kinds) 1 }}
    {{- include "gpuward.wrong" (list $checked "give it one of log, reading and command") }}
  {{- else if $strayKeys }}
    {{- include "gpuward.wrong" (list $checked (printf "a %s rule takes no %s" (first $kinds) (join " or " $strayKeys))) }}
  {{- else if and (hasKey $one "reading") (not (or (hasKey $one "above") (hasKey $one "below"))) }}
    {{- include "gpuward.wrong" (list $checked "give it a limit: above, below or both") }}
  {{- else if and (hasKey $one "above") (hasKey $one "below") (gt (float64 $one.below) (float64 $one.above)) }}
    {{- include "gpuward.wrong" (list $checked "every value would be above the one limit or below the other") }}
  {{- end }}

  {{- range $key, $value := $one }}
    {{- include "gpuward.check" (dict "name" (printf "%s.%s" $checked.name $key) "value" $value "rule" (get $.rule.keys $key) "durations" $.durations) }}
  {{- end }}
{{- end }}
{{- end }}

{{- /* Go and the agent both take RE2's syntax. With `|` in front, any pattern that compiles matches the empty text. */}}
{{- define "gpuward.check.patterns" -}}
{{- range $given := ternary .value (list .value) (and (kindIs "slice" .value) (not (empty .value))) }}
  {{- $pattern := toString $given }}
  {{- $matchesAll := true }}
  {{- range $.rule.unlikeLines }}
    {{- if not (regexMatch $pattern .) }}{{ $matchesAll = false }}{{ end }}
  {{- end }}
  {{- $fits := and (include "gpuward.isSingle" $given) (le (len $pattern) (int $.rule.longest)) (not (contains "\n" $pattern)) }}
  {{- if not (and $fits (regexMatch (printf "|%s" $pattern) "")) }}
    {{- include "gpuward.wrong" (list $ "write one line in RE2's syntax, or a list of them; there is no lookaround or back-reference") }}
  {{- else if $matchesAll }}
    {{- include "gpuward.wrong" (list $ $.rule.tooWide) }}
  {{- end }}
{{- end }}
{{- end }}

{{- /* A script that cannot start, or is missing, would fail on every node at once. */}}
{{- define "gpuward.badScripts" -}}
{{- $scripts := .Values.scripts | default dict }}
{{- range $name, $text := $scripts }}
  {{- if and $text (not (regexMatch `^#![^\r\n]+(\n|$)` $text)) }}
- scripts.{{ $name }}: start it with a line such as #!/bin/sh, and end its lines as Unix does
  {{- end }}
{{- end }}
{{- $folder := printf "%s/" (include "gpuward.policyFolder" .) }}
{{- range regexFindAll (printf `%s[-\w.]*\w` $folder) (toJson .Values.settings) -1 | uniq }}
  {{- if not (or (get $scripts (base .)) (eq (base .) "settings.yaml")) }}
- scripts.{{ base . }}: a setting names {{ . }}, so give it, as with --set-file
  {{- end }}
{{- end }}
{{- end }}
