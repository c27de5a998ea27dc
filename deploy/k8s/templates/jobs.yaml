{{- /*
A Job cannot be changed, so one in the release would break the next upgrade or run again with it.
A suspended CronJob follows upgrades, and `kubectl create job --from` runs it as often as needed.
*/}}
{{- range $name, $job := .Values.jobs.templates }}
{{- if $job }}
{{- $args := list .command }}
{{- $ranged := has .command (list "backfill" "verify") }}
{{- if and (or .chain (ne .command "rebuild")) (not (get $.Values.chains (.chain | default ""))) }}
  {{- fail (printf "jobs.templates.%s.chain must name one of chains: %s" $name (keys $.Values.chains | sortAlpha | join ", ")) }}
{{- end }}
{{- range $end := list "from" "to" }}
  {{- if eq $ranged (kindIs "invalid" (index $job $end)) }}
    {{- fail (printf "jobs.templates.%s: %s %s `%s`" $name $job.command (ternary "needs" "takes no" $ranged) $end) }}
  {{- else if $ranged }}
    {{- $args = concat $args (list (print "--" $end) (include "prism.text" (get $job $end))) }}
  {{- end }}
{{- end }}
{{- if and $ranged (gt (atoi (include "prism.text" .from)) (atoi (include "prism.text" .to))) }}
  {{- fail (printf "jobs.templates.%s: `from` is above `to`" $name) }}
{{- end }}
{{- range .args }}{{ $args = append $args (include "prism.text" .) }}{{ end }}
{{- $workload := dict "name" (print "job-" $name) "component" "job" "args" $args "chain" .chain "resources" $.Values.jobs.resources }}
---
apiVersion: batch/v1
kind: CronJob
metadata: {{- include "prism.metadata" (list $ $name) | nindent 2 }}
spec:
  suspend: true
  schedule: "0 0 31 2 *" # never
  jobTemplate:
    spec:
      ttlSecondsAfterFinished: 604800
      {{- include "prism.retries" . | nindent 6 }}
      template: {{- include "prism.pod" (list $ $workload) | nindent 8 }}
{{- end }}
{{- end }}
