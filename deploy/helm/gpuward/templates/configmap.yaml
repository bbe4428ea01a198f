{{- /*
What the agents take up while they run. The kubelet swaps all of a ConfigMap's files at once, so a
new rule never comes before its script.
*/}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "gpuward.name" . }}-policy
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "gpuward.labels" . | nindent 4 }}
data:
  settings.yaml: |
    {{- include "gpuward.policyFile" . | trim | default "{}" | nindent 4 }}
  {{- range $name, $text := .Values.scripts }}
  {{- if $text }}
  {{ quote $name }}: {{ toJson $text }}
  {{- end }}
  {{- end }}
