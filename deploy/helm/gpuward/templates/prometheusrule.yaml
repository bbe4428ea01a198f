{{- if include "gpuward.makes" (list . "PrometheusRule") }}
{{- $port := (include "gpuward.ports" . | fromYaml).metrics }}
{{- $served := printf "%s://%s.%s.svc:%v/runbooks" (include "gpuward.scheme" .) (include "gpuward.name" .) .Release.Namespace $port }}
{{- $runbooks := .Values.prometheusRule.runbookUrl | default $served }}
{{- range $path, $_ := .Files.Glob "files/rules/*.yaml" }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "gpuward.nameOfFile" (list $ $path) }}
  namespace: {{ quote $.Release.Namespace }}
  labels: {{- include "gpuward.labelsWith" (list $ $.Values.prometheusRule.labels) | nindent 4 }}
spec: {{- $.Files.Get $path | fromYaml | toYaml | replace "http://gpuward.gpuward.svc:9400/runbooks" $runbooks | nindent 2 }}
{{- end }}
{{- end }}
