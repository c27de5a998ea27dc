apiVersion: v1
kind: Service
metadata: {{- include "prism.metadata" (list . "metrics") | nindent 2 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  {{- /* A pod's metrics matter most while it is not ready. */}}
  publishNotReadyAddresses: true
  selector: {{- include "prism.releaseSelector" . | nindent 4 }}
    prism-role: service
  ports:
    - {name: metrics, port: 9090, targetPort: metrics}

{{- with .Values.monitoring.serviceMonitor }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "prism.metadata" (list $ "metrics") | nindent 2 }}
    {{- with .labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "prism.releaseSelector" $ | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - port: metrics
      path: /metrics
      interval: {{ .interval }}
      {{- /* The alerts and the dashboard rely on these two labels. */}}
      relabelings:
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]
          targetLabel: service
        - action: replace
          replacement: prism
          targetLabel: job
{{- end }}
{{- end }}

{{- with .Values.monitoring.alerts }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "prism.metadata" (list $ "alerts") | nindent 2 }}
    {{- with .labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- $.Files.Get "files/alerts.yml" | nindent 2 }}
{{- end }}
{{- end }}

{{- with .Values.monitoring.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "prism.metadata" (list $ "dashboard") | nindent 2 }}
    {{- with .labels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  prism.json: |
    {{- $.Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
{{- end }}
