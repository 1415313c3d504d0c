{{- if .Values.agent.enabled }}
{{- $self := list . "agent" }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "hetero.metadata" $self | nindent 2 }}
data:
  agent.toml: | {{- merge (dict "redis_url_file" "/etc/redis-url/node.url") .Values.agent.config | toToml | nindent 4 }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {{- include "hetero.metadata" $self | nindent 2 }}
spec:
  selector:
    matchLabels: {{- include "hetero.selector" $self | nindent 6 }}
  updateStrategy:
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels: {{- include "hetero.selector" $self | nindent 8 }}
      annotations:
        checksum/config: {{ omit .Values.agent.config "policy" | toJson | sha256sum | quote }}
        {{- include "hetero.urlAnnotation" . | nindent 8 }}
    spec:
      {{- include "hetero.pod" . | nindent 6 }}
      nodeSelector: {{ toJson .Values.agent.nodeSelector }}
      tolerations: {{ toJson .Values.agent.tolerations }}
      # For the host's jobs, and for its name, which is the node's name in Slurm.
      hostPID: true
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      containers:
        - name: agent
          {{- include "hetero.image" . | nindent 10 }}
          args: [agent, --config, /etc/slurm-hetero/agent.toml]
          env:
            - {name: XDG_CACHE_HOME, value: /tmp}
          resources: {{ toJson .Values.agent.resources }}
          securityContext:
            runAsUser: 0
            {{- if .Values.agent.privileged }}
            privileged: true
            {{- else }}
            {{- include "hetero.confined" (list "DAC_OVERRIDE" "DAC_READ_SEARCH" "SETUID" "SYS_PTRACE" "PERFMON") | nindent 12 }}
            {{- end }}
          volumeMounts:
            - {name: config, mountPath: /etc/slurm-hetero, readOnly: true}
            - {name: redis-url, mountPath: /etc/redis-url/node.url, readOnly: true}
            - {name: redis-ca, mountPath: /etc/redis-ca, readOnly: true}
            - {name: socket, mountPath: /run/slurm-hetero}
            - {name: shm, mountPath: /dev/shm}
            - {name: state, mountPath: /var/lib/slurm-hetero}
            - {name: sys-fs, mountPath: /sys/fs, readOnly: {{ not .Values.agent.privileged }}}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: config
          configMap: {name: {{ include "hetero.name" $self }}}
        - name: redis-url
          hostPath: {path: {{ quote .Values.agent.redisUrlFile }}, type: File}
        {{- include "hetero.caVolume" . | nindent 8 }}
        - name: socket
          hostPath: {path: /run/slurm-hetero, type: DirectoryOrCreate}
        - name: shm
          hostPath: {path: /dev/shm, type: Directory}
        - name: state
          hostPath: {path: /var/lib/slurm-hetero, type: DirectoryOrCreate}
        - name: sys-fs
          hostPath: {path: /sys/fs, type: Directory}
        - {name: tmp, emptyDir: {}}
{{- end }}
