{{- if .Values.redis.enabled }}
{{- $self := list . "redis" }}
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
            {{- if .Values.redis.tlsSecret }}
            {{- $args = cat $args "--port 0 --tls-port 6379 --tls-auth-clients no" }}
            {{- $args = cat $args "--tls-cert-file /etc/redis-tls/tls.crt --tls-key-file /etc/redis-tls/tls.key" }}
            {{- end }}
            {{- splitList " " $args | toYaml | nindent 12 }}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            tcpSocket: {port: redis}
          resources: {{ toJson .Values.redis.resources }}
          securityContext: {{- include "hetero.confined" list | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: users, mountPath: /etc/redis-users, readOnly: true}
            {{- if .Values.redis.tlsSecret }}
            - {name: tls, mountPath: /etc/redis-tls, readOnly: true}
            {{- end }}
      volumes:
        - name: users
          secret: {secretName: {{ quote .Values.redis.secret }}, items: [{key: users.acl, path: users.acl}]}
        {{- with .Values.redis.tlsSecret }}
        - name: tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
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
    - {name: redis, port: 6379, targetPort: redis}
{{- end }}
