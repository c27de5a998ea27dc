{{/*
The topics that fill a table, from the catalogue that `make schemas` writes. A writer reads the
journal and the control topic by itself, where it needs them.
*/}}
{{- define "prism.topics" -}}
{{- $labels := list -}}
{{- range .Files.Get "files/topics.json" | fromJsonArray -}}
  {{- if or .table (hasSuffix ".decoded.v1" .name) }}{{ $labels = append $labels (.name | trimPrefix "prism." | trimSuffix ".v1") }}{{ end -}}
{{- end -}}
{{- toJson $labels -}}
{{- end }}

{{/* Each writer group, and the main writer with whatever topics they leave. */}}
{{- define "prism.writers" -}}
{{- $known := include "prism.topics" . | fromJsonArray -}}
{{- $left := $known -}}
{{- $main := omit .Values.writer "groups" -}}
{{- $writers := list -}}
{{- range $name, $group := .Values.writer.groups -}}
  {{- if $group -}}
    {{- $topics := list -}}
    {{- range $group.topics -}}
      {{- $topic := trim . | lower | replace "_" "-" -}}
      {{- if has (print "solana." $topic) $known }}{{ $topic = print "solana." $topic }}{{ end -}}
      {{- if not (has $topic $known) -}}
        {{- fail (printf "writer.groups.%s: no topic %q; choose from %s" $name . (join ", " $known)) -}}
      {{- else if not (has $topic $left) -}}
        {{- fail (printf "writer.groups.%s: %s is listed twice" $name $topic) -}}
      {{- end -}}
      {{- $left = without $left $topic -}}
      {{- $topics = append $topics $topic -}}
    {{- end -}}
    {{- $own := dict "name" (print "writer-" $name) "topics" $topics -}}
    {{- $writers = append $writers (mergeOverwrite (deepCopy $main) $group $own) -}}
  {{- end -}}
{{- end -}}
{{- if $left -}}
  {{- $writers = append $writers (merge (dict "name" "writer" "topics" $left) $main) -}}
{{- end -}}
{{- range $writer := $writers -}}
  {{- $args := list "writer" -}}
  {{- if ne (len $writer.topics) (len $known) -}}
    {{- range $writer.topics }}{{ $args = concat $args (list "--topic" .) }}{{ end -}}
  {{- end -}}
  {{- $_ := merge $writer (dict "component" "writer" "args" $args) -}}
{{- end -}}
{{- toJson $writers -}}
{{- end }}

{{/* One entry for each Deployment: name, component, args, and its part of the values. */}}
{{- define "prism.workloads" -}}
{{- $all := list -}}
{{- range $name, $chain := .Values.chains -}}
  {{- if kindIs "map" $chain -}}
    {{- $own := dict "name" (print "ingest-" $name) "component" "ingest" "args" (list "ingest") "chain" $name "replicas" 1 -}}
    {{- $all = append $all (merge $own $.Values.ingest) -}}
    {{- $own = dict "name" (print "history-" $name) "component" "history" "args" (list "history") "chain" $name "overlap" true -}}
    {{- $all = append $all (merge $own $.Values.history) -}}
    {{- $own = dict "name" (print "reconciler-" $name) "component" "reconciler" "args" (list "reconciler") "chain" $name "overlap" true -}}
    {{- /* With --reuse-values, an earlier release's values lack it. */ -}}
    {{- $all = append $all (merge $own ($.Values.reconciler | default (dict "replicas" 1))) -}}
  {{- end -}}
{{- end -}}
{{- if not $all -}}
  {{- $_ := required "chains: name at least one, such as chains.solana.RPC_WS_ENDPOINT" "" -}}
{{- end -}}
{{- $own := dict "name" "refractor" "component" "refractor" "args" (list "refractor") "topics" (list "solana.raw" "evm.raw") -}}
{{- $all = append $all (merge $own .Values.refractor) -}}
{{- $all = concat $all (include "prism.writers" . | fromJsonArray) -}}
{{- $all = append $all (merge (dict "name" "notifier" "component" "notifier" "args" (list "notifier")) .Values.notifier) -}}
{{- $all = append $all (merge (dict "name" "api" "component" "api" "args" (list "api")) .Values.api) -}}
{{- range $workload := $all -}}
  {{- $scaler := $workload.keda | default $workload.hpa | default dict -}}
  {{- $_ := set $workload "autoscaled" $scaler.enabled -}}
  {{- if and $scaler.enabled (gt (int $scaler.minReplicas) (int $scaler.maxReplicas)) -}}
    {{- fail (printf "%s: minReplicas is above maxReplicas" $workload.name) -}}
  {{- end -}}
{{- end -}}
{{- toJson $all -}}
{{- end }}
