{{- define "prism.hook" -}}
annotations:
  helm.sh/hook: pre-install,pre-upgrade
  helm.sh/hook-weight: {{ quote . }}
  {{- /* A Job that failed stays, with its log, until the next try. */}}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{- if .Values.migrate.enabled }}
{{- $name := include "prism.name" (list . "migrate") }}
{{- $metadata := include "prism.metadata" (list . "migrate") }}
{{- $workload := dict "name" "migrate" "component" "migrate" "resources" .Values.migrate.resources }}
{{- $args := ternary (list "migrate" "--force") (list "migrate") (.Values.migrate.force | default false) }}

{{- /* Not `if stopServices`: with --reuse-values, an earlier release's values lack it. */}}
{{- if ne (toString .Values.migrate.stopServices) "false" }}
{{- $args = concat $args (list "--stop-release" .Release.Name) }}
{{- $_ := set $workload "account" (.Values.pods.serviceAccountName | default $name) }}
{{- /* Those that this upgrade removes must stop too. */}}
{{- $deployments := list }}
{{- range include "prism.workloads" . | fromJsonArray }}
  {{- $deployments = append $deployments (include "prism.name" (list $ .name)) }}
{{- end }}
{{- range (lookup "apps/v1" "Deployment" .Release.Namespace "").items }}
  {{- $labels := .metadata.labels | default dict }}
  {{- if and (eq (get $labels "app.kubernetes.io/name") "prism") (eq (get $labels "app.kubernetes.io/instance") $.Release.Name) }}
    {{- $deployments = append $deployments .metadata.name }}
  {{- end }}
{{- end }}
{{- if not .Values.pods.serviceAccountName }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- $metadata | nindent 2 }}
  {{- include "prism.hook" -2 | nindent 2 }}
{{- /* Pull secrets may have been added to the account that the other pods run as. */}}
{{- with (lookup "v1" "ServiceAccount" .Release.Namespace "default").imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- $metadata | nindent 2 }}
  {{- include "prism.hook" -2 | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [apps], resources: [deployments], verbs: [list]}
  - {apiGroups: [apps], resources: [deployments], verbs: [delete], resourceNames: {{ uniq $deployments | toJson }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{- $metadata | nindent 2 }}
  {{- include "prism.hook" -1 | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ quote $workload.account }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
{{- $_ := set $workload "args" $args }}
---
apiVersion: batch/v1
kind: Job
metadata: {{- $metadata | nindent 2 }}
  {{- include "prism.hook" 0 | nindent 2 }}
spec:
  activeDeadlineSeconds: {{ int .Values.migrate.deadlineSeconds }}
  {{- include "prism.retries" . | nindent 2 }}
  template: {{- include "prism.pod" (list . $workload) | nindent 4 }}
{{- end }}
