{{- $self := list . "service" }}
{{- $user := int .Values.service.runAsUser }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "hetero.metadata" $self | nindent 2 }}
data:
  service.toml: | {{- include "hetero.serviceToml" . | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "hetero.metadata" $self | nindent 2 }}
spec:
  replicas: {{ .Values.service.replicas }}
  selector:
    matchLabels: {{- include "hetero.selector" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "hetero.selector" $self | nindent 8 }}
      annotations:
        checksum/config: {{ include "hetero.serviceToml" . | sha256sum | quote }}
        {{- include "hetero.urlAnnotation" . | nindent 8 }}
    spec:
      {{- include "hetero.pod" . | nindent 6 }}
      nodeSelector: {{ toJson .Values.service.nodeSelector }}
      tolerations: {{ toJson .Values.service.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "hetero.selector" $self | nindent 14 }}
      securityContext:
        runAsUser: {{ $user }}
        {{- if $user }}
        runAsNonRoot: true
        # Root owns the keys' files, so munged and sackd read them through this group.
        fsGroup: {{ $user }}
        {{- end }}
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: service
          {{- include "hetero.image" . | nindent 10 }}
          args: [serve, --config, /etc/slurm-hetero/service.toml]
          ports:
            - {name: http, containerPort: {{ .Values.service.port }}}
            - {name: nudges, containerPort: {{ .Values.service.port }}, protocol: UDP}
          # A standby is ready too: it passes requests on to the leader.
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 12
          resources: {{ toJson .Values.service.resources }}
          securityContext:
            {{- $capabilities := eq $user 0 | ternary (list "SETUID" "SETGID") list }}
            {{- include "hetero.confined" $capabilities | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/slurm-hetero, readOnly: true}
            - {name: redis-url, mountPath: /etc/redis-url, readOnly: true}
            - {name: redis-ca, mountPath: /etc/redis-ca, readOnly: true}
            - {name: slurm, mountPath: /etc/slurm, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.slurm.mungeSecret }}
            - {name: munge-socket, mountPath: /run/munge}
            {{- end }}
            {{- if .Values.slurm.keySecret }}
            - {name: sack-socket, mountPath: /run/slurm}
            {{- end }}
        {{- if .Values.slurm.mungeSecret }}
        - name: munged
          {{- include "hetero.image" . | nindent 10 }}
          # --force, because Kubernetes makes the key a link and the socket's folder writable by all.
          command: [munged, --foreground, --force, --key-file=/etc/munge/munge.key, --seed-file=/run/munge/seed]
          resources:
            requests: {cpu: 10m, memory: 16Mi}
          securityContext: {{- include "hetero.confined" list | nindent 12 }}
          volumeMounts:
            - {name: munge-key, mountPath: /etc/munge, readOnly: true}
            - {name: munge-socket, mountPath: /run/munge}
        {{- end }}
        {{- if .Values.slurm.keySecret }}
        # It signs for the service, which never sees Slurm's key.
        - name: sackd
          {{- include "hetero.image" . | nindent 10 }}
          command: [sackd, -D, -f, /etc/slurm/slurm.conf]
          resources:
            requests: {cpu: 10m, memory: 16Mi}
          securityContext: {{- include "hetero.confined" list | nindent 12 }}
          volumeMounts:
            - {name: slurm-with-key, mountPath: /etc/slurm, readOnly: true}
            - {name: sack-socket, mountPath: /run/slurm}
        {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "hetero.name" $self }}}
        - name: redis-url
          secret: {secretName: {{ quote .Values.redis.secret }}, items: [{key: service.url, path: service.url}]}
        {{- include "hetero.caVolume" . | nindent 8 }}
        - name: slurm
          configMap: {name: {{ quote .Values.slurm.configMap }}}
        {{- with .Values.slurm.mungeSecret }}
        - name: munge-key
          secret: {secretName: {{ quote . }}, defaultMode: 256}
        - {name: munge-socket, emptyDir: {}}
        {{- end }}
        {{- with .Values.slurm.keySecret }}
        # sackd looks for the key beside slurm.conf, and refuses one that others may read.
        - name: slurm-with-key
          projected:
            defaultMode: 256
            sources: [{configMap: {name: {{ quote $.Values.slurm.configMap }}}}, {secret: {name: {{ quote . }}}}]
        - {name: sack-socket, emptyDir: {}}
        {{- end }}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata: {{- include "hetero.metadata" $self | nindent 2 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "hetero.selector" $self | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
    - {name: nudges, port: {{ .Values.service.port }}, targetPort: nudges, protocol: UDP}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "hetero.metadata" $self | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "hetero.selector" $self | nindent 6 }}
