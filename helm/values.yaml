# helm/files holds links into deploy/, so take the chart from a whole checkout, or from `helm package helm`.
image:
  # Built from deploy/Containerfile, and pushed to the site's own registry.
  repository: slurm-hetero
  # By default, the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

slurm:
  # A ConfigMap with the cluster's slurm.conf, and the files that it includes.
  configMap: slurm-config
  # A Secret with the cluster's munge.key. Whoever reads it can act as any Slurm user.
  # Under auth/slurm, it only proves who calls the service's API. With "", those calls fail, but jobs are still placed.
  mungeSecret: munge
  # For auth/slurm: a Secret with the cluster's slurm.key or slurm.jwks. Whoever reads it can act as any Slurm user.
  keySecret: ""

service:
  # One leads, and the others stand by.
  replicas: 2
  # Root is needed to move jobs to other devices, SlurmUser's uid to choose nodes, and any other for shadow mode.
  # With any but root, the service's pods meet the Pod Security level "restricted".
  runAsUser: 0
  # Login nodes must reach this Service, on TCP and UDP.
  type: ClusterIP
  port: 9787
  # Keys of service.toml, as in docs/reference/configuration.md. The chart sets host, port and Redis.
  config:
    policy:
      mode: shadow
  resources:
    requests: {cpu: 500m, memory: 1Gi}
    limits: {memory: 2Gi}
  nodeSelector: {}
  tolerations: []

agent:
  # For compute nodes that are Kubernetes nodes too, and run slurmd on the host. Elsewhere, use the systemd unit.
  enabled: true
  # By default, the release's. The agent needs the Pod Security level "privileged". Copy the pull Secrets and any redis.tlsSecret there.
  namespace: ""
  # Each host's own file from `slurm-hetero config redis-users`. A Secret would give every node the passwords of all.
  redisUrlFile: /etc/slurm-hetero/node.url
  # Needed for GPUs, resctrl and cgroup v2. Without it, the agent has the capabilities to read processes.
  privileged: false
  # Keys of agent.toml. A changed [policy] applies without a restart.
  config:
    policy: {}
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 1Gi} # for the short OpenCL probe
  nodeSelector: {}
  tolerations: []

redis:
  # A Secret with service.url from `slurm-hetero config redis-users --make-certificate`.
  # For the chart's own Redis, which takes TLS on port 6380, it has users.acl, tls.crt and tls.key too.
  secret: slurm-hetero-redis
  # With false, the URLs name an external Redis.
  enabled: true
  image: redis:7.2
  # Agents outside Kubernetes must reach this Service.
  type: ClusterIP
  # For a certificate of your own: a Secret with tls.crt, tls.key and ca.crt. Redis then takes only TLS, on port 6379.
  # Every pod gets the last as /etc/redis-ca/ca.crt, for `?ssl_ca_certs=` in the URLs.
  tlsSecret: ""
  # With true, Redis also listens on port 6379 without TLS, while the agents of an older release move.
  # plainPort: false
  storage: 8Gi
  # By default, the cluster's default class.
  storageClass: ""
  resources:
    requests: {cpu: 100m, memory: 512Mi}

# These two need the Prometheus Operator, and the labels that its selectors look for.
serviceMonitor:
  enabled: false
  interval: 15s
  # Under PrivateData: a Secret whose key `token` is the output of `slurm-hetero metrics-token`.
  tokenSecret: ""
  labels: {}
prometheusRule:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's dashboard sidecar.
dashboards:
  enabled: false
  labels:
    grafana_dashboard: "1"
