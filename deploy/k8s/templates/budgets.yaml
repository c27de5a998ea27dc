{{- if .Values.disruptionBudgets }}
{{- range include "prism.workloads" . | fromJsonArray }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "prism.metadata" (list $ .name) | nindent 2 }}
spec:
  {{- /* Neither a single replica nor an outage upstream may block a node's drain. */}}
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "prism.selector" (list $ .name) | nindent 6 }}
{{- end }}
{{- end }}
