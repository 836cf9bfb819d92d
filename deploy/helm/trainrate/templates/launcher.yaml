{{- $resource := .Values.accelerator.resource }}
{{- $device := default (empty $resource | ternary "cpu" "cuda") .Values.accelerator.device }}
{{- if and (empty $resource) (ne $device "cpu") }}
{{- fail "accelerator.device needs an accelerator.resource, such as nvidia.com/gpu" }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "trainrate.name" . }}
  labels: {{- include "trainrate.labels" . | nindent 4 }}
data:
  kubernetes.yaml: |
    namespace: {{ quote .Release.Namespace }}
    owner: {{ include "trainrate.name" . }}
    resource: {{ quote $resource }}
    device: {{ $device }}
    label_nodes: {{ .Values.labelNodes }}
    {{- with .Values.jobs }}
    queue: {{ quote .queue }}
    queue_seconds: {{ int .queueSeconds }}
    start_seconds: {{ int .startSeconds }}
    patience_seconds: {{ int .patienceSeconds }}
    abandon_seconds: {{ int .abandonSeconds }}
    {{- end }}
    pod:
      metadata:
        labels:
          {{- include "trainrate.selector" . | nindent 10 }}
          app.kubernetes.io/component: worker
        annotations: {{ toJson .Values.worker.annotations }}
      spec:
        {{- include "trainrate.pod" . | nindent 8 }}
        automountServiceAccountToken: false
        securityContext:
          {{- include "trainrate.podSecurity" . | nindent 10 }}
          supplementalGroups: {{ toJson .Values.worker.supplementalGroups }}
        {{- with .Values.worker.runtimeClassName }}
        runtimeClassName: {{ quote . }}
        {{- end }}
        {{- with .Values.worker.priorityClassName }}
        priorityClassName: {{ quote . }}
        {{- end }}
        {{- $tolerations := .Values.worker.tolerations }}
        {{- if $resource }}
        {{- $tolerations = append $tolerations (dict "key" $resource "operator" "Exists" "effect" "NoSchedule") }}
        {{- end }}
        tolerations: {{ toJson $tolerations }}
        containers:
          - name: worker
            {{- include "trainrate.image" (list . "{workload}") | nindent 12 }}
            {{- include "trainrate.containerSecurity" . | nindent 12 }}
            env:
              {{- include "trainrate.access" . | nindent 14 }}
              {{- range .Values.worker.env }}
              - {{ toJson . }}
              {{- end }}
            ports:
              - {name: grpc, containerPort: 50051}
              - {name: metrics, containerPort: 9400}
            # Only at the start, because a probe would disturb the measurement.
            startupProbe:
              {{- include "trainrate.probe" (list . 50051) | nindent 14 }}
              periodSeconds: 1
              timeoutSeconds: 5
              failureThreshold: {{ int .Values.jobs.startSeconds }}
            terminationMessagePolicy: FallbackToLogsOnError
            resources: {{ toJson .Values.worker.resources }}
            volumeMounts:
              - {name: shm, mountPath: /dev/shm}
              - {name: tmp, mountPath: /tmp}
              {{- include "trainrate.tlsMount" . | nindent 14 }}
              - {name: files, mountPath: /var/lib/trainrate}
              {{- if .Values.worker.data }}
              - {name: data, mountPath: /data, readOnly: true}
              {{- end }}
        volumes:
          - {name: shm, emptyDir: {medium: Memory, sizeLimit: {{ .Values.worker.sharedMemory }}}}
          - {name: tmp, emptyDir: {}}
          {{- include "trainrate.tlsVolume" . | nindent 10 }}
          - {{ merge (dict "name" "files") (default (dict "emptyDir" dict) .Values.worker.files) | toJson }}
          {{- with .Values.worker.data }}
          - {{ merge (dict "name" "data") . | toJson }}
          {{- end }}
