{{- /*
Finds the settings that the agent would refuse, by the rules in files/setting-rules.json, which
`make docs` writes from the agent's own readers. Each template here prints one line for each mistake
that it finds, and nothing otherwise. None prints a value, which may be a secret.
*/}}
{{- define "gpuward.badSettings" -}}
{{- $rules := .Files.Get "files/setting-rules.json" | fromJson }}
{{- $settings := include "gpuward.settings" . | fromYaml }}
{{- $ownRules := ($settings.health | default dict).rules }}
{{- $everything := dict "name" "settings" "value" $settings "rules" $rules "ownRules" $ownRules }}
{{- include "gpuward.badSettingsIn" $everything }}
{{- $poolNames := list }}
{{- range $position, $pool := $settings.pools }}
  {{- $checked := dict "name" (printf "settings.pools[%d]" $position) }}
  {{- if has (toString $pool.name) $poolNames }}
    {{- include "gpuward.wrong" (list $checked "another pool has its name") }}
  {{- end }}
  {{- $poolNames = append $poolNames (toString $pool.name) }}
  {{- $own := $pool.settings | default dict }}
  {{- $health := $own.health | default dict }}
  {{- $itsRules := ternary $health.rules $ownRules (hasKey $health "rules") }}
  {{- include "gpuward.badSettingsIn" (dict "name" (printf "%s.settings" $checked.name) "value" $own "rules" $rules "ownRules" $itsRules "isAPool" true) }}
{{- end }}
{{- end }}

{{- /* The fleet's settings, or a pool's. `ownRules` are its `health.rules`, which an override may name. */}}
{{- define "gpuward.badSettingsIn" -}}
{{- $reasons := list }}
{{- range .ownRules }}{{ $reasons = append $reasons (toString .reason | trim) }}{{ end }}
{{- range $name, $value := include "gpuward.byKey" (list .rules.settings .value) | fromJson }}
  {{- $rule := get $.rules.settings $name }}
  {{- $text := toString $value }}
  {{- $checked := dict "name" (printf "%s.%s" $.name $name) "value" $value "rule" $rule "durations" $.rules.durations "ownReasons" $reasons }}
  {{- if eq $rule.kind "pools" }}
    {{- /* The schema has their shape, and their settings come here one pool at a time. */}}
  {{- else if and $rule.nested (not $.isAPool) (kindIs "string" $value) (regexMatch `^\s*[\[{]` $text) }}
    {{- $parsed := printf "value:\n%s" (indent 2 $text) | fromYaml }}
    {{- if hasKey $parsed "value" }}
      {{- include "gpuward.check" (set $checked "value" $parsed.value) }}
    {{- else }}
      {{- include "gpuward.wrong" (list $checked "this is not YAML: check its commas, quotes and brackets") }}
    {{- end }}
  {{- else }}
    {{- include "gpuward.check" $checked }}
  {{- end }}
{{- end }}
{{- end }}

{{- /* Prints one mistake. Takes the list (what is being checked, how to fix it). */}}
{{- define "gpuward.wrong" -}}
{{- printf "\n- %s: %s" (first .).name (last .) }}
{{- end }}

{{- /* This template and all below it take a dict of `name`, `value`, `rule` and `durations`. */}}
{{- define "gpuward.check" -}}
{{- if has .rule.kind (list "overrides" "commands" "words" "rules" "patterns") }}
  {{- include (printf "gpuward.check.%s" .rule.kind) . }}
{{- else if include "gpuward.isSingle" .value }}
  {{- $text := ternary .value (toRawJson .value) (kindIs "string" .value) | trim }}
  {{- include (printf "gpuward.check.%s" .rule.kind) (set (omit . "value") "value" $text) }}
{{- else }}
  {{- include "gpuward.wrong" (list . "it takes a single value") }}
{{- end }}
{{- end }}

{{- define "gpuward.isSingle" -}}
{{- if not (has (kindOf .) (list "map" "slice" "invalid")) }}yes{{ end }}
{{- end }}

{{- define "gpuward.check.text" -}}
{{- range .rule.requirements }}
  {{- if not (regexMatch .pattern $.value) }}
    {{- include "gpuward.wrong" (list $ .fix) }}
  {{- end }}
{{- end }}
{{- range .rule.bans }}
  {{- if regexMatch .pattern $.value }}
    {{- include "gpuward.wrong" (list $ .fix) }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "gpuward.check.duration" -}}
{{- $syntax := .durations }}
{{- $text := regexReplaceAll $syntax.unitInWords (lower .value) "${1}${2}${3}${4}${5}" }}
{{- $seconds := -1.0 }}
{{- if regexMatch (printf "^%s$" $syntax.number) $text }}
  {{- $seconds = float64 $text }}
{{- else if and (le (len $text) 40) (regexMatch (printf "^(?:%s)+$" $syntax.span) $text) }}
  {{- $seconds = 0.0 }}
  {{- range regexFindAll $syntax.span $text -1 }}
    {{- $unit := get $syntax.seconds (regexFind "[a-z]+" .) }}
    {{- $seconds = addf $seconds (mulf (regexFind $syntax.number .) $unit) }}
  {{- end }}
{{- end }}
{{- if or (lt $seconds (float64 .rule.shortest)) (gt $seconds (float64 .rule.longest)) }}
  {{- include "gpuward.wrong" (list . .rule.fix) }}
{{- end }}
{{- end }}

{{- /* A list of words, or a line of them with commas or spaces between. */}}
{{- define "gpuward.check.words" -}}
{{- range ternary .value (list .value) (kindIs "slice" .value) }}
  {{- range regexFindAll `[^\s,]+` (toString .) -1 }}
    {{- include "gpuward.check" (dict "name" $.name "value" . "rule" $.rule.word) }}
  {{- end }}
{{- end }}
{{- end }}

{{- /*
Python's regular expressions, with commas between. Go can check only those that use nothing of
Python's own. With `|` in front, any expression that compiles matches the empty text.
*/}}
{{- define "gpuward.check.expressions" -}}
{{- range splitList "," .value }}
  {{- $pythonOnly := regexMatch `\(\?|\\[^[:punct:]dswDSW]|[*+?]\+|\{` . }}
  {{- if not (or $pythonOnly (regexMatch (printf "|%s" (trim .)) "")) }}
    {{- include "gpuward.wrong" (list $ "write regular expressions, with commas between") }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "gpuward.check.commands" -}}
{{- $rule := .rule }}
{{- range $position, $command := ternary .value (list .value) (and (kindIs "slice" .value) (not $rule.isOne)) }}
  {{- $checked := dict "name" (ternary $.name (printf "%s[%d]" $.name $position) (not (empty $rule.isOne))) }}
  {{- if kindIs "slice" $command }}
    {{- $fits := not (empty $command) }}
    {{- range $command }}
      {{- if not (include "gpuward.isSingle" .) }}{{ $fits = false }}{{ end }}
    {{- end }}
    {{- if not $fits }}{{ include "gpuward.wrong" (list $checked $rule.fix) }}{{ end }}
  {{- else if not (and (include "gpuward.isSingle" $command) (regexMatch $rule.line (toString $command))) }}
    {{- include "gpuward.wrong" (list $checked $rule.fix) }}
  {{- else if regexMatch $rule.needsShell (toString $command) }}
    {{- include "gpuward.wrong" (list $checked $rule.shellFix) }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "gpuward.check.overrides" -}}
{{- if not (kindIs "map" .value) }}
  {{- include "gpuward.wrong" (list . .rule.fix) }}
{{- else }}
  {{- range $fault, $change := .value }}
    {{- $name := printf "%s.%s" $.name $fault }}
    {{- include "gpuward.check.fault" (dict "name" $name "value" $fault "rule" $.rule "ownReasons" $.ownReasons) }}
    {{- /* A bare value is the severity. */}}
    {{- range $field, $value := ternary $change (dict "" $change) (kindIs "map" $change) }}
      {{- $rule := get $.rule.fields ($field | default "severity") }}
      {{- $checked := dict "name" (printf "%s.%s" $name $field | trimSuffix ".") "value" $value "rule" $rule "durations" $.durations }}
      {{- if $rule }}
        {{- include "gpuward.check" $checked }}
      {{- else }}
        {{- $fields := keys $.rule.fields | sortAlpha | join ", " }}
        {{- include "gpuward.wrong" (list $checked (printf "there is no such field; there are %s" $fields)) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}

{{- /* As in the agent, `79`, `Xid 79` and `XID_79` are all `xid-79`. */}}
{{- define "gpuward.check.fault" -}}
{{- $reason := regexReplaceAll `[\s_:]+` (trim .value | lower) "-" }}
{{- $reason = regexReplaceAll `xid(\d)` $reason "xid-${1}" }}
{{- if not (or (has $reason .rule.faults) (has $reason .ownReasons) (regexMatch .rule.numbered $reason)) }}
  {{- $similar := list }}
  {{- range .rule.faults }}
    {{- if hasPrefix (trunc 6 $reason) . }}{{ $similar = append $similar . }}{{ end }}
  {{- end }}
  {{- $hint := "docs/faults.md lists them all" }}
  {{- if and $similar (le (len $similar) 4) }}
    {{- $hint = printf "did you mean %s?" (join " or " $similar) }}
  {{- end }}
  {{- include "gpuward.wrong" (list . (printf "there is no such fault; %s" $hint)) }}
{{- end }}
{{- end }}
