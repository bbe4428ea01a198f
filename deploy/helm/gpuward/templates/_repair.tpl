{{- /* The values that the fleet and its pools give one key of `repair`, as a JSON list of texts. Takes the list (root, key). */}}
{{- define "gpuward.repairValues" -}}
{{- $settings := (first .).Values.settings | default dict }}
{{- $all := list $settings }}
{{- range $settings.pools }}{{ $all = append $all (.settings | default dict) }}{{ end }}
{{- $found := list }}
{{- range $all }}
  {{- $text := get (.repair | default dict) (last $) | toString | trim }}
  {{- if not (has $text (list "" "null" "<nil>")) }}{{ $found = append $found $text }}{{ end }}
{{- end }}
{{- uniq $found | toJson }}
{{- end }}

{{- /* Not empty if any node may evict its pods. */}}
{{- define "gpuward.evicts" -}}
{{- if include "gpuward.repairValues" (list . "evict_after") | fromJsonArray }}yes{{ end }}
{{- end }}

{{- /* `repair.reboot`, with `auto` worked out. */}}
{{- define "gpuward.reboot" -}}
{{- $way := (.Values.repair | default dict).reboot | default "auto" }}
{{- if eq $way "auto" }}
  {{- $way = "none" }}
  {{- $settings := .Values.settings | default dict }}
  {{- $fleets := $settings.repair | default dict }}
  {{- range prepend ($settings.pools | default list) dict }}
    {{- $own := (.settings | default dict).repair | default dict }}
    {{- $hasAWay := or $own.reboot_command $own.reboot_file $fleets.reboot_command $fleets.reboot_file }}
    {{- if and (has ($own.up_to | default $fleets.up_to) (list "reboot" "replace")) (not $hasAWay) }}
      {{- $way = "systemctl" }}
    {{- end }}
  {{- end }}
{{- end }}
{{- $way }}
{{- end }}

{{- define "gpuward.kuredSentinel" -}}
{{- (.Values.repair | default dict).kuredSentinel | default "/var/run/reboot-required" }}
{{- end }}

{{- define "gpuward.kuredFolder" -}}
/run/kured
{{- end }}

{{- /* What `repair.reboot` adds to the section `repair` of the settings, as YAML. */}}
{{- define "gpuward.rebootSettings" -}}
{{- $way := include "gpuward.reboot" . }}
{{- if eq $way "systemctl" }}
reboot_command: [nsenter, --target=1, --mount, --, systemctl, reboot]
{{- else if eq $way "kured" }}
reboot_file: {{ include "gpuward.kuredFolder" . }}/{{ include "gpuward.kuredSentinel" . | base }}
{{- end }}
{{- end }}

{{- /* The deploy labels that a reset may pause, as a list for CEL. Never one that the agent's own pod needs. */}}
{{- define "gpuward.operandLabels" -}}
{{- $labels := list }}
{{- range list "device-plugin" "dcgm" "dcgm-exporter" "gpu-feature-discovery" "dcgm-dra" "dcgm-exporter-dra" "client" }}
  {{- if not (and (eq . "client") $.Values.nodes.gpuOperatorClient) }}
    {{- $labels = append $labels (printf "nvidia.com/gpu.deploy.%s" .) }}
  {{- end }}
{{- end }}
{{- toJson $labels }}
{{- end }}

{{- /* The condition for each value of `repair.karpenter`, as YAML. */}}
{{- define "gpuward.karpenterConditions" -}}
aws: AcceleratedHardwareReady
azure: kubernetes.azure.com/NodeHealthy
{{- end }}

{{- /* The conditions that an agent may add, as a list for CEL. */}}
{{- define "gpuward.conditions" -}}
{{- $types := list "GPUUnhealthy" "GPUReplacementNeeded" }}
{{- $byCloud := include "gpuward.karpenterConditions" . | fromYaml }}
{{- range include "gpuward.repairValues" (list . "karpenter") | fromJsonArray }}
  {{- $types = append $types (get $byCloud .) }}
{{- end }}
{{- compact $types | toJson }}
{{- end }}

{{- /* Prints one line for each combination of values with which a repair would fail, or be unsafe. */}}
{{- define "gpuward.badRepair" -}}
{{- $way := include "gpuward.reboot" . }}
{{- $given := (.Values.settings | default dict).repair | default dict }}
{{- if and (include "gpuward.evicts" .) (not .Values.admissionPolicy.enabled) }}
- settings.repair.evict_after: without admissionPolicy.enabled, each agent could evict every pod of the cluster
{{- end }}
{{- if and (eq $way "systemctl") (not .Values.host.pid) }}
- repair.reboot: `systemctl` needs host.pid, to reach the host's init. Set that, or choose kured or none
{{- end }}
{{- if and (ne $way "none") (or $given.reboot_command $given.reboot_file) }}
- repair.reboot: settings.repair has its own way to reboot. Remove that, or set this to auto
{{- end }}
{{- $fleets := (include "gpuward.settings" . | fromYaml).repair | default dict }}
{{- range include "gpuward.allSettings" . | fromJsonArray }}
  {{- $own := .repair | default dict }}
  {{- $hasAWay := or $own.reboot_command $own.reboot_file $fleets.reboot_command $fleets.reboot_file }}
  {{- if and (eq (toString $own.up_to) "reboot") (not $hasAWay) }}
- settings.repair.up_to: with repair.reboot set to none, a node has no way to reboot. Choose systemctl or kured there
  {{- end }}
  {{- $its := deepCopy $fleets }}
  {{- range $key, $value := $own }}{{ $_ := set $its $key $value }}{{ end }}
  {{- if and $its.reboot_command $its.reboot_file }}
- settings.repair: a node would have both reboot_command and reboot_file. Keep one. A pool sets the other to null, also if repair.reboot has set it
  {{- end }}
  {{- range regexFindAll `[$%]?\{\w+\}` (toString $own.reset_command) -1 }}
    {{- if and (hasPrefix "{" .) (not (has . (list "{uuid}" "{pci}"))) }}
- settings.repair.reset_command: there is no placeholder {{ . }}, but only {uuid} and {pci}
    {{- end }}
  {{- end }}
  {{- if hasPrefix "/host/" (toString $own.reboot_file) }}
- settings.repair.reboot_file: /host is read-only. Set repair.reboot to kured, and name the file in repair.kuredSentinel
  {{- end }}
{{- end }}
{{- end }}
