{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "hetero.metadata" (list . "monitor") | nindent 2 }}
  {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "hetero.selector" (list . "service") | nindent 6 }}
  endpoints:
    - port: http
      interval: {{ quote .Values.serviceMonitor.interval }}
      honorLabels: true
      {{- with .Values.serviceMonitor.tokenSecret }}
      authorization: {credentials: {name: {{ quote . }}, key: token}}
      {{- end }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "hetero.metadata" (list . "alerts") | nindent 2 }}
  {{- with .Values.prometheusRule.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- .Files.Get "files/alerts.yml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboards.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "hetero.metadata" (list . "dashboards") | nindent 2 }}
  {{- with .Values.dashboards.labels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  {{- range $path, $_ := .Files.Glob "files/dashboards/*.json" }}
  slurm-hetero-{{ base $path }}: {{ $.Files.Get $path | quote }}
  {{- end }}
{{- end }}
