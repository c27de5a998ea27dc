{{- if .Values.migrate.enabled }}
{{- $workload := dict "name" "migrate" "component" "migrate" "args" (list "migrate") "resources" .Values.migrate.resources }}
apiVersion: batch/v1
kind: Job
metadata: {{- include "prism.metadata" (list . "migrate") | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    {{- /* One that failed stays, with its log, until the next try. */}}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  activeDeadlineSeconds: {{ int .Values.migrate.deadlineSeconds }}
  {{- include "prism.retries" . | nindent 2 }}
  template: {{- include "prism.pod" (list . $workload) | nindent 4 }}
{{- end }}
