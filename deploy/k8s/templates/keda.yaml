{{- $settings := .Values.settings }}
{{- $prefix := $settings.TOPIC_PREFIX | default "prism" | trim }}
{{- $protocol := $settings.KAFKA_SECURITY_PROTOCOL | default "PLAINTEXT" | trim | upper }}
{{- $mechanism := $settings.KAFKA_SASL_MECHANISM | default "" | trim | upper | replace "_" "-" }}
{{- $sasl := get (dict "PLAIN" "plaintext" "SCRAM-SHA-256" "scram_sha256" "SCRAM-SHA-512" "scram_sha512") $mechanism }}

{{- $parameters := dict
  "username" "KAFKA_SASL_USERNAME" "password" "KAFKA_SASL_PASSWORD" "ca" "KAFKA_SSL_CA_FILE"
  "cert" "KAFKA_SSL_CERT_FILE" "key" "KAFKA_SSL_KEY_FILE" "keyPassword" "KAFKA_SSL_KEY_PASSWORD" }}
{{- $credentials := dict }}
{{- range $parameter, $name := $parameters }}
  {{- with get $settings $name }}
    {{- $source := "env" }}
    {{- $entry := dict "parameter" $parameter "name" $name }}
    {{- if kindIs "map" . }}
      {{- $source = "secretTargetRef" }}
      {{- $entry = dict "parameter" $parameter "name" .secret "key" (.key | default $name) }}
    {{- end }}
    {{- $_ := set $credentials $source (append (get $credentials $source | default list) $entry) }}
  {{- end }}
{{- end }}

{{- $used := false }}
{{- range $workload := include "prism.workloads" . | fromJsonArray }}
{{- if and .keda .autoscaled }}
{{- $used = true }}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata: {{- include "prism.metadata" (list $ .name) | nindent 2 }}
spec:
  scaleTargetRef: {name: {{ include "prism.name" (list $ .name) }}}
  minReplicaCount: {{ int .keda.minReplicas }}
  maxReplicaCount: {{ int .keda.maxReplicas }}
  triggers:
    {{- range .topics }}
    {{- $group := ternary "writer.evm" "writer" (hasPrefix "evm." .) }}
    {{- if hasSuffix ".decoded" . }}{{ $group = "writer.decoded" }}{{ end }}
    {{- if hasSuffix ".raw" . }}{{ $group = "refractor" }}{{ end }}
    - type: kafka
      metadata:
        bootstrapServersFromEnv: KAFKA_BOOTSTRAP_SERVERS
        topic: {{ printf "%s.%s.v1" $prefix . | quote }}
        consumerGroup: {{ printf "%s.%s" $prefix $group | quote }}
        lagThreshold: {{ int $workload.keda.lagThreshold | quote }}
        offsetResetPolicy: earliest
        {{- if hasSuffix "SSL" $protocol }}
        tls: enable
        {{- end }}
        {{- if hasPrefix "SASL" $protocol }}
        sasl: {{ $sasl }}
        {{- end }}
      {{- if $credentials }}
      authenticationRef: {name: {{ include "prism.name" (list $ "kafka") }}}
      {{- end }}
    {{- end }}
{{- end }}
{{- end }}

{{- if and $used $credentials }}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata: {{- include "prism.metadata" (list . "kafka") | nindent 2 }}
spec: {{- toYaml $credentials | nindent 2 }}
{{- end }}
