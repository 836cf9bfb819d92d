{{- $name := include "trainrate.name" . }}
{{- $labels := include "trainrate.labels" . | fromYaml }}
{{- with .Values.monitoring }}
{{- if .podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}
  labels: {{ merge dict .labels $labels | toJson }}
spec:
  selector:
    matchLabels: {{- include "trainrate.selector" $ | nindent 6 }}
  jobLabel: app.kubernetes.io/component
  podMetricsEndpoints:
    # The coordinator's `node` is the one that was measured, not the one that it runs on.
    - {port: metrics, interval: {{ .podMonitor.interval }}, honorLabels: true}
{{- end }}
{{- if .alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{ merge dict .labels $labels | toJson }}
spec: {{- $.Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .dashboards.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboards
  labels: {{ merge dict .dashboards.labels $labels | toJson }}
data:
  {{- range $path, $_ := $.Files.Glob "files/dashboards/*.json" }}
  # The sidecar puts every chart's dashboards in one folder.
  trainrate-{{ base $path }}: {{ $.Files.Get $path | toJson }}
  {{- end }}
{{- end }}
{{- end }}
