{{- if .Values.redis.enabled }}
{{- $self := list . "redis" }}
{{- $tlsPort := empty .Values.redis.tlsSecret | ternary 6380 6379 }}
{{- $plain := and .Values.redis.plainPort (not .Values.redis.tlsSecret) }}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "hetero.metadata" $self | nindent 2 }}
spec:
  serviceName: {{ include "hetero.name" $self }}
  selector:
    matchLabels: {{- include "hetero.selector" $self | nindent 6 }}
  template:
    metadata:
      labels: {{- include "hetero.selector" $self | nindent 8 }}
    spec:
      {{- include "hetero.pod" . | nindent 6 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: {{ quote .Values.redis.image }}
          command: [redis-server]
          args:
            {{- $args := "--dir /data --aclfile /etc/redis-users/users.acl --protected-mode no --maxclients 20000" }}
            {{- $args = cat $args "--appendonly yes --appendfsync always --maxmemory-policy noeviction" }}
            {{- $args = cat $args "--port" (empty $plain | ternary 0 6379) "--tls-port" $tlsPort "--tls-auth-clients no" }}
            {{- $args = cat $args "--tls-cert-file /etc/redis-tls/tls.crt --tls-key-file /etc/redis-tls/tls.key" }}
            {{- splitList " " $args | toYaml | nindent 12 }}
          ports:
            - {name: redis, containerPort: {{ $tlsPort }}}
            {{- if $plain }}
            - {name: plain, containerPort: 6379}
            {{- end }}
          readinessProbe:
            tcpSocket: {port: redis}
          resources: {{ toJson .Values.redis.resources }}
          securityContext: {{- include "hetero.confined" list | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: users, mountPath: /etc/redis-users, readOnly: true}
            - {name: tls, mountPath: /etc/redis-tls, readOnly: true}
      volumes:
        - name: users
          secret: {secretName: {{ quote .Values.redis.secret }}, items: [{key: users.acl, path: users.acl}]}
        - name: tls
          secret:
            secretName: {{ .Values.redis.tlsSecret | default .Values.redis.secret | quote }}
            items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.redis.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote .Values.redis.storage }}}
---
apiVersion: v1
kind: Service
metadata: {{- include "hetero.metadata" $self | nindent 2 }}
spec:
  type: {{ .Values.redis.type }}
  selector: {{- include "hetero.selector" $self | nindent 4 }}
  ports:
    {{- /* Kubernetes keeps a NodePort with its port's name, so 6379 keeps the name that it had. */}}
    {{- if .Values.redis.tlsSecret }}
    - {name: redis, port: 6379, targetPort: redis}
    {{- else }}
    - {name: tls, port: 6380, targetPort: redis}
    {{- end }}
    {{- if $plain }}
    - {name: redis, port: 6379, targetPort: plain}
    {{- end }}
{{- end }}
