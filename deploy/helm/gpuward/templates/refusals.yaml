{{- /* Makes no object. It stops an install or upgrade that would harm the fleet, before anything changes. */}}
{{- with print (include "gpuward.badSettings" .) (include "gpuward.conflicts" .) (include "gpuward.badCounters" .) (include "gpuward.badScripts" .) }}
{{- fail (printf "the agents would not start with these settings:%s" .) }}
{{- end }}
{{- with include "gpuward.badRepair" . }}
{{- fail (printf "repairs would not work safely with these values:%s" .) }}
{{- end }}

{{- /*
Two releases would put two agents on a node, and count two budgets. A release that already has its
DaemonSet is allowed, so that two existing ones can still be upgraded. With no cluster to ask, as
under `helm template`, `lookup` finds nothing.
*/}}
{{- $isHere := false }}
{{- $others := list }}
{{- range (lookup "apps/v1" "DaemonSet" "" "").items }}
  {{- $labels := .metadata.labels | default dict }}
  {{- $runsAgents := has "gpuward" (list .metadata.name (get $labels "app.kubernetes.io/name")) }}
  {{- if and $runsAgents (not .metadata.deletionTimestamp) }}
    {{- if and (eq .metadata.namespace $.Release.Namespace) (eq (get $labels "app.kubernetes.io/instance") $.Release.Name) }}
      {{- $isHere = true }}
    {{- else }}
      {{- $others = append $others (printf "%s/%s" .metadata.namespace .metadata.name) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- if and $others (not $isHere) }}
{{- fail (printf "gpuward is already installed, as the DaemonSet %s, and a cluster takes one release. Upgrade that one, or remove it first. To reach more nodes, add to its nodes.anyLabel; for a budget for each pool, set its settings.pools or settings.quarantine.pool_label" (join " and " $others)) }}
{{- end }}
