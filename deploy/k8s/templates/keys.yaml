{{- if and .Values.api.makeKey (not .Values.settings.API_KEYS) }}
{{- $stored := lookup "v1" "Secret" .Release.Namespace (include "prism.name" (list . "keys")) }}
apiVersion: v1
kind: Secret
metadata: {{- include "prism.metadata" (list . "keys") | nindent 2 }}
data:
  API_KEYS: {{ dig "data" "API_KEYS" (randAlphaNum 40 | b64enc) $stored | quote }}
{{- end }}
