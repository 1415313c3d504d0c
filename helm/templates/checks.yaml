{{- /* Refuses what would cut a daemon off. `lookup` finds nothing in `helm template`, which then refuses nothing. */}}
{{- if not (or .Values.slurm.mungeSecret .Values.slurm.keySecret) }}
{{- fail "Give slurm.mungeSecret for auth/munge, or slurm.keySecret for auth/slurm" }}
{{- end }}
{{- if and .Values.redis.enabled (not .Values.redis.tlsSecret) }}
{{- $help := "See Upgrading in docs/reference/kubernetes.md" }}
{{- with lookup "v1" "Secret" .Release.Namespace .Values.redis.secret }}
{{- if not (and (index .data "tls.crt") (index .data "tls.key")) }}
{{- fail (printf "Redis uses TLS, and the Secret %s lacks tls.crt or tls.key. %s" .metadata.name $help) }}
{{- end }}
{{- end }}
{{- with lookup "apps/v1" "StatefulSet" .Release.Namespace (include "hetero.name" (list . "redis")) }}
{{- $args := join " " (first .spec.template.spec.containers).args }}
{{- if not (or (contains "--port 0 " $args) (kindIs "bool" $.Values.redis.plainPort)) }}
{{- fail (printf "Agents may still reach Redis without TLS. Set redis.plainPort to true or false. %s" $help) }}
{{- end }}
{{- end }}
{{- end }}
