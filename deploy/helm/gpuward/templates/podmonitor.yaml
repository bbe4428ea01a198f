{{- if include "gpuward.makes" (list . "PodMonitor") }}
{{- $monitor := .Values.podMonitor }}
{{- $further := $monitor.endpoint | default dict }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "gpuward.name" . }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "gpuward.labelsWith" (list . $monitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "gpuward.selector" . | nindent 6 }}
  podMetricsEndpoints:
    {{- range $port, $job := dict "metrics" "gpuward" "dcu-metrics" "gpuward-dcu" }}
    {{- if hasKey (include "gpuward.ports" $ | fromYaml) $port }}
    - port: {{ $port }}
      scheme: {{ include "gpuward.scheme" $ }}
      interval: {{ $monitor.interval }}
      honorLabels: {{ $monitor.honorLabels }}
      # The rules and dashboards select on this job, and find `up` by its node.
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ $job }}}
        - {action: replace, targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
        {{- with $further.relabelings }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- $repeated := ternary list (list (dict "action" "labeldrop" "regex" "exported_node")) $monitor.honorLabels }}
      {{- /* A node's count of incidents stays one series when its pod is replaced. With no group in the regex, `pod` is set to nothing. */}}
      {{- $byNode := list
        (dict "action" "replace" "sourceLabels" (list "__name__" "node") "regex" "gpuward_incidents_total;(.+)" "targetLabel" "instance")
        (dict "action" "replace" "sourceLabels" (list "__name__") "regex" "gpuward_incidents_total" "targetLabel" "pod") }}
      {{- with concat $repeated (ternary $byNode list (eq $port "metrics")) ($further.metricRelabelings | default list) }}
      metricRelabelings: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with omit $further "relabelings" "metricRelabelings" }}
      {{- toYaml . | nindent 6 }}
      {{- end }}
    {{- end }}
    {{- end }}
{{- end }}
