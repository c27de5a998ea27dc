{{/* (list $ suffix). At most 52 characters, a CronJob's limit; a hash keeps cut names apart. */}}
{{- define "prism.name" -}}
{{- $release := (first .).Release.Name | replace "." "-" -}}
{{- $name := printf "%s-%s" (ternary $release (printf "prism-%s" $release) (hasPrefix "prism" $release)) (last .) -}}
{{- if gt (len $name) 52 -}}
{{- $name = printf "%s-%s" (trunc 43 $name) (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{- define "prism.releaseSelector" -}}
app.kubernetes.io/name: prism
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* (list $ workload's name) */}}
{{- define "prism.selector" -}}
{{ include "prism.releaseSelector" (first .) }}
prism-workload: {{ last . | quote }}
{{- end }}

{{/* (list $ suffix): an object's name and labels. More labels may follow it. */}}
{{- define "prism.metadata" -}}
{{- $root := first . -}}
name: {{ include "prism.name" . }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "prism.releaseSelector" $root | nindent 2 }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
  helm.sh/chart: {{ printf "%s-%s" $root.Chart.Name $root.Chart.Version | replace "+" "_" }}
{{- end }}
