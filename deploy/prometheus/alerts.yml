groups:
  - name: slurm-hetero
    rules:
      - alert: HeteroHasNoLeader
        expr: absent(hetero_leader == 1)
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: No replica places jobs, so they run where Slurm puts them. Check the service and Redis.
      - alert: HeteroCannotReadSlurm
        expr: time() - max(hetero_last_pass_timestamp_seconds and hetero_leader == 1) > 300
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Slurm has not answered the service for 5 minutes. Run slurm-hetero doctor.
      - alert: HeteroLoopIsStalled
        expr: max by (instance) (hetero_loop_lag_seconds) > 30
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} answers, but decides nothing. Restart it."
      - alert: HeteroStoreIsOverItsLimit
        expr: sum by (instance) (hetero_store_bytes) > max by (instance) (hetero_store_limit_bytes)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The service cannot prune its records in Redis. Its log says why.
      - alert: HeteroMetricsAreWithheld
        expr: max by (instance) (hetero_metrics_withheld) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: PrivateData hides most metrics of {{ $labels.instance }}, so their alerts are silent. Give Prometheus the output of slurm-hetero metrics-token.
      - alert: HeteroJobsFailOpen
        expr: sum by (reason) (increase(hetero_fail_opens_total[15m])) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Marked jobs go undecided ({{ $labels.reason }}). Run slurm-hetero doctor.
      - alert: HeteroAddsLongWaits
        expr: sum(increase(hetero_added_wait_seconds_sum[1h])) / sum(increase(hetero_added_wait_seconds_count{cause="gate"}[1h]) > 10) > 300
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Steering adds more than 5 minutes to the mean marked job's wait. Lower patience_seconds.
      - alert: HeteroPutsJobsBack
        expr: sum(increase(hetero_put_back_jobs_total[1h])) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Slurm does not start jobs where they are steered to. The service's log names them.
      - alert: HeteroLeavesRoomIdle
        expr: sum(rate(hetero_idle_room_core_seconds_total[1h])) > 0.05 * max(hetero_cores)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of the cores stand idle while jobs wait for better slots. Lower patience_seconds or lookahead.
      - alert: HeteroAgentsAreStale
        expr: max(hetero_stale_agents) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes send no samples. slurm-hetero doctor names them."
      - alert: HeteroPolicyIsInvalid
        expr: max by (node) (hetero_node_policy_error) > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} keeps its last good policy. There, run slurm-hetero config check."
      - alert: HeteroSourceHangs
        expr: max by (node, source) (hetero_node_source_fault{state="hung"}) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.source }} source hangs on {{ $labels.node }}. Check its driver.
      - alert: HeteroPredictionsArePoor
        expr: max(hetero_prediction_fallback) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: The predictor errs more than ignoring neighbours would, so jobs are only spread out.
      - alert: HeteroNodeIsUnfair
        expr: min by (node) (hetero_node_fairness_ratio{basis="measured"}) < 0.5
        for: 30m
        labels: {severity: info}
        annotations:
          summary: One job on {{ $labels.node }} is slowed twice as much as another. See slurm-hetero top.
      - alert: HeteroGpusAreIdle
        expr: max by (node) (hetero_node_idle_gpus) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: For an hour, jobs on {{ $labels.node }} have held GPUs that they do not use. slurm-hetero top shows its jobs.
      - alert: HeteroNoticesFail
        expr: sum by (channel) (increase(hetero_notices_total{result="failed"}[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: Notices by {{ $labels.channel }} do not reach the owners of jobs. The service's log says why.
      - alert: HeteroIsSwitchedOff
        expr: max(hetero_switched_off and hetero_leader == 1) > 0
        for: 1d
        labels: {severity: info}
        annotations:
          summary: Placement has been switched off for a day. To resume, run slurm-hetero switch on.
