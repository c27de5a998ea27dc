{{/*
(list $ workload): the pod of a service or a job. Its settings are its own, so the migration can
run before the release exists, and a changed setting rolls just the pods that get it.
*/}}
{{- define "prism.pod" -}}
{{- $root := first . -}}
{{- $workload := last . -}}
{{- $pods := $root.Values.pods -}}
{{- $image := $root.Values.image -}}
{{- $service := not (has $workload.component (list "job" "migrate")) -}}
{{- $api := eq $workload.component "api" -}}
{{- $settings := include "prism.settings" . | fromJson -}}
{{- if $service }}{{ $_ := merge $settings (dict "METRICS_HOST" "0.0.0.0" "METRICS_PORT" 9090) }}{{ end -}}
{{- if $api }}{{ $_ := merge $settings (dict "API_HOST" "0.0.0.0" "API_PORT" 3000) }}{{ end -}}
{{- $files := dict -}}
{{- range $name, $value := $settings -}}
  {{- if regexMatch (include "prism.filePattern" .) $name -}}
    {{- $_ := set $files $name $value -}}
    {{- $_ := set $settings $name (print "/etc/prism/" $name) -}}
  {{- end -}}
{{- end -}}
metadata:
  labels:
    {{- include "prism.selector" (list $root $workload.name) | nindent 4 }}
    app.kubernetes.io/component: {{ $workload.component }}
    prism-role: {{ ternary "service" "job" $service }}
    {{- with $pods.labels }}{{ toYaml . | nindent 4 }}{{ end }}
  {{- with $pods.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  automountServiceAccountToken: {{ hasKey $workload "account" }}
  {{- with $workload.account | default $pods.serviceAccountName }}
  serviceAccountName: {{ quote . }}
  {{- end }}
  {{- /* A Service called "api" would otherwise set API_PORT=tcp://… */}}
  enableServiceLinks: false
  {{- /* A service drains for up to 20 s; the API pauses for 5 and drains for 10. */}}
  terminationGracePeriodSeconds: 30
  {{- range $field := list "securityContext" "priorityClassName" "nodeSelector" "tolerations" "affinity" }}
  {{- with get $pods $field }}
  {{ $field }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  {{- with $image.pullSecrets }}
  imagePullSecrets:
    {{- range . }}
    - name: {{ quote . }}
    {{- end }}
  {{- end }}
  {{- if $service }}
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {{- include "prism.selector" (list $root $workload.name) | nindent 10 }}
  {{- else }}
  restartPolicy: Never
  {{- end }}
  containers:
    - name: {{ $workload.component }}
      image: {{ printf "%s:%s" $image.repository (include "prism.text" ($image.tag | default $root.Chart.AppVersion)) | quote }}
      imagePullPolicy: {{ $image.pullPolicy }}
      command: [prism]
      args: {{ toJson $workload.args }}
      env:
        {{- range $name, $value := $settings }}
        - name: {{ $name }}
          {{- if kindIs "map" $value }}
          valueFrom:
            secretKeyRef: {name: {{ quote $value.secret }}, key: {{ $value.key | default $name | quote }}}
          {{- else }}
          {{- /* Kubernetes expands $(NAME), and reads $$ as $. */}}
          value: {{ include "prism.text" $value | replace "$" "$$" | quote }}
          {{- end }}
        {{- end }}
        {{- with $pods.extraEnv }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- with $workload.resources }}
      resources: {{- toYaml . | nindent 8 }}
      {{- end }}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      terminationMessagePolicy: FallbackToLogsOnError
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
        {{- if $files }}
        - {name: certificates, mountPath: /etc/prism, readOnly: true}
        {{- end }}
      {{- if $service }}{{ include "prism.probes" $api | nindent 6 }}{{ end }}
  volumes:
    - name: tmp
      emptyDir: {sizeLimit: 64Mi}
    {{- with $files }}
    - name: certificates
      projected:
        {{- /* 0440: libpq refuses a key that others can read. fsGroup lets Prism read it. */}}
        defaultMode: 288
        sources:
          {{- range $name, $file := . }}
          - secret:
              name: {{ quote $file.secret }}
              items: [{key: {{ $file.key | default $name | quote }}, path: {{ $name }}}]
          {{- end }}
    {{- end }}
{{- end }}

{{/* Takes whether this is the API. Only the metrics port's /health notices a stuck loop. */}}
{{- define "prism.probes" -}}
ports:
  - {name: metrics, containerPort: 9090}
  {{- if . }}
  - {name: http, containerPort: 3000}
  {{- end }}
startupProbe:
  httpGet: {path: /health, port: metrics}
  periodSeconds: 2
  timeoutSeconds: 2
  failureThreshold: 60
livenessProbe:
  httpGet: {path: /health, port: metrics}
  periodSeconds: 10
  timeoutSeconds: 5
readinessProbe:
  httpGet: {path: /ready, port: {{ ternary "http" "metrics" . }}}
  periodSeconds: 5
  timeoutSeconds: 5
{{- if . }}
{{- /* Requests still arrive until every proxy has heard that the pod is going. */}}
lifecycle:
  preStop:
    sleep: {seconds: 5}
{{- end }}
{{- end }}

{{/* Retries cannot help bad usage (2) or a fatal error (78), and an eviction is no failure. */}}
{{- define "prism.retries" -}}
backoffLimit: 2
podFailurePolicy:
  rules:
    - action: Ignore
      onPodConditions: [{type: DisruptionTarget, status: "True"}]
    - action: FailJob
      onExitCodes: {operator: In, values: [2, 78]}
{{- end }}
