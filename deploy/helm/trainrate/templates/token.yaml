{{- if not .Values.token.enabled }}
{{- if or .Values.token.value .Values.token.existingSecret }}
{{- fail "token.value and token.existingSecret need token.enabled" }}
{{- end }}
{{- else if not .Values.token.existingSecret }}
{{- $name := include "trainrate.name" . }}
{{- $kept := lookup "v1" "Secret" .Release.Namespace $name | dig "data" "token" "" | b64dec }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  labels: {{- include "trainrate.labels" . | nindent 4 }}
data:
  token: {{ coalesce .Values.token.value $kept (randAlphaNum 40) | b64enc | quote }}
{{- else if .Values.token.value }}
{{- fail "Set token.value or token.existingSecret, not both" }}
{{- end }}
