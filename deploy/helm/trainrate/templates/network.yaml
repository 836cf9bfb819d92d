{{- if .Values.networkPolicy.enabled }}
{{- range $component := list "coordinator" "worker" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "trainrate.name" $ }}-{{ $component }}
  labels: {{- include "trainrate.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "trainrate.selector" $ | nindent 6 }}
      app.kubernetes.io/component: {{ $component }}
  policyTypes: [Ingress]
  ingress:
    {{- if eq $component "coordinator" }}
    - from: {{ prepend $.Values.networkPolicy.clients (dict "podSelector" dict) | toJson }}
      ports: [{port: 50050}]
    {{- else }}
    # Every port, because the ranks of a distributed job pick their own.
    - from:
        - podSelector:
            matchLabels: {{- include "trainrate.selector" $ | nindent 14 }}
    {{- end }}
    {{- with $.Values.networkPolicy.scrapers }}
    - from: {{ toJson . }}
      ports: [{port: 9400}]
    {{- end }}
{{- end }}
{{- end }}
