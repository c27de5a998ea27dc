{{- range $workload := include "prism.workloads" . | fromJsonArray }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "prism.metadata" (list $ .name) | nindent 2 }}
    app.kubernetes.io/component: {{ .component }}
spec:
  {{- if not .autoscaled }}
  replicas: {{ int .replicas }}
  {{- end }}
  strategy:
    {{- if and .chain (not .overlap) }}
    type: Recreate
    {{- else }}
    {{- /* The old pod works on until the new one has reached all that it needs. */}}
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels: {{- include "prism.selector" (list $ .name) | nindent 6 }}
  template: {{- include "prism.pod" (list $ $workload) | nindent 4 }}
{{- end }}
