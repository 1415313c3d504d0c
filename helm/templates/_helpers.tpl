{{/* Each of these takes (list $ "component"). */}}
{{- define "hetero.name" -}}
{{ (first .).Release.Name | trunc 40 | trimSuffix "-" }}-{{ last . }}
{{- end }}

{{- define "hetero.selector" -}}
app.kubernetes.io/name: {{ (first .).Chart.Name }}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* `labels` comes last, so that a template can add to it. */}}
{{- define "hetero.metadata" -}}
name: {{ include "hetero.name" . }}
namespace: {{ eq (last .) "agent" | ternary (first .).Values.agent.namespace "" | default (first .).Release.Namespace | quote }}
labels:
  {{- include "hetero.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* The rest take $. */}}
{{- define "hetero.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "hetero.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* This one takes the capabilities to keep. */}}
{{- define "hetero.confined" -}}
allowPrivilegeEscalation: false
readOnlyRootFilesystem: true
capabilities: {drop: [ALL], add: {{ toJson . }}}
{{- end }}

{{- define "hetero.caVolume" -}}
- name: redis-ca
  {{- with .Values.redis.tlsSecret }}
  secret: {secretName: {{ quote . }}, items: [{key: ca.crt, path: ca.crt}]}
  {{- else }}
  emptyDir: {}
  {{- end }}
{{- end }}

{{/* A daemon reads its URL as it starts, so each starts again when Redis's ports change. */}}
{{- define "hetero.urlAnnotation" -}}
slurm-hetero/redis-plain-port: {{ .Values.redis.plainPort | default false | quote }}
{{- end }}

{{- define "hetero.serviceToml" -}}
{{- $own := dict "host" "0.0.0.0" "port" (int .Values.service.port) "redis_url_file" "/etc/redis-url/service.url" }}
{{- merge $own .Values.service.config | toToml }}
{{- end }}
