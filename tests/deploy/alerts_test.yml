# For `promtool test rules`. A minute apart, a healthy leader and its standby, and then one fault at a time.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m
tests:
  - name: a healthy pair raises nothing
    interval: 1m
    input_series:
      - {series: 'hetero_leader{instance="a"}', values: 1x90}
      - {series: 'hetero_leader{instance="b"}', values: 0x90}
      - {series: 'hetero_last_pass_timestamp_seconds{instance="a"}', values: 0+60x90}
      - {series: 'hetero_last_pass_timestamp_seconds{instance="b"}', values: 0x90}
      - {series: 'hetero_fail_opens_total{reason="refused"}', values: 0x40 3x50}
      - {series: 'hetero_added_wait_seconds_count{cause="gate"}', values: 0+1x90}
      - {series: 'hetero_added_wait_seconds_sum{cause="slot"}', values: 0+60x90}
      - {series: hetero_put_back_jobs_total, values: 0x40 3x50}
      - {series: hetero_idle_room_core_seconds_total, values: 0+120x90}
      - {series: hetero_cores, values: 100x90}
      - {series: hetero_metrics_withheld, values: 1x2 0x88}
      - {series: hetero_stale_agents, values: 0x20 2x5 0x64}
      - {series: hetero_prediction_fallback, values: 0x90}
      - {series: 'hetero_switched_off{instance="a"}', values: 0x90}
      - {series: 'hetero_node_fairness_ratio{basis="measured",node="n1"}', values: 0.9x90}
      - {series: 'hetero_node_fairness_ratio{basis="predicted",node="n1"}', values: 0.3x90}
      - {series: 'hetero_node_idle_gpus{node="n1"}', values: 0x10 2x50 0x30}
      - {series: 'hetero_notices_total{channel="mail",result="sent"}', values: 0+1x90}
      - {series: 'hetero_notices_total{channel="mail",result="failed"}', values: 0x90}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[90m])', eval_time: 90m, exp_samples: []}

  - name: the service is gone, or only a standby is left
    interval: 1m
    input_series:
      - {series: 'hetero_leader{instance="a"}', values: 1x5 stale}
      - {series: 'hetero_leader{instance="b"}', values: 0x20}
    alert_rule_test:
      - {alertname: HeteroHasNoLeader, eval_time: 7m, exp_alerts: []}
      - alertname: HeteroHasNoLeader
        eval_time: 9m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: No replica places jobs, so they run where Slurm puts them. Check the service and Redis.

  - name: each fault raises its own alert
    interval: 1m
    input_series:
      - {series: hetero_leader, values: 1x1500}
      - {series: hetero_last_pass_timestamp_seconds, values: 0x1500}
      - {series: 'hetero_fail_opens_total{reason="gate_lapsed"}', values: 0+2x1500}
      - {series: hetero_stale_agents, values: 3x1500}
      - {series: 'hetero_node_policy_error{node="n1"}', values: 1x1500}
      - {series: 'hetero_node_source_fault{node="n2",source="nvml",state="hung"}', values: 1x1500}
      - {series: hetero_prediction_fallback, values: 1x1500}
      - {series: 'hetero_node_fairness_ratio{basis="measured",node="n3"}', values: 0.4x1500}
      - {series: hetero_switched_off, values: 1x1500}
      - {series: 'hetero_added_wait_seconds_count{cause="gate"}', values: 0+1x1500}
      - {series: 'hetero_added_wait_seconds_sum{cause="slot"}', values: 0+400x1500}
      - {series: hetero_put_back_jobs_total, values: 0+1x1500}
      - {series: hetero_idle_room_core_seconds_total, values: 0+360x1500}
      - {series: hetero_cores, values: 100x1500}
      - {series: hetero_metrics_withheld, values: 1x1500}
      - {series: 'hetero_node_idle_gpus{node="n4"}', values: 1x1500}
      - {series: 'hetero_notices_total{channel="mail",result="failed"}', values: 0x1420 1x80}
    promql_expr_test:
      - expr: count by (alertname, node, reason) (ALERTS{alertstate="firing"})
        eval_time: 1450m
        exp_samples:
          - {labels: '{alertname="HeteroMetricsAreWithheld"}', value: 1}
          - {labels: '{alertname="HeteroCannotReadSlurm"}', value: 1}
          - {labels: '{alertname="HeteroJobsFailOpen",reason="gate_lapsed"}', value: 1}
          - {labels: '{alertname="HeteroAgentsAreStale"}', value: 1}
          - {labels: '{alertname="HeteroPolicyIsInvalid",node="n1"}', value: 1}
          - {labels: '{alertname="HeteroSourceHangs",node="n2"}', value: 1}
          - {labels: '{alertname="HeteroPredictionsArePoor"}', value: 1}
          - {labels: '{alertname="HeteroNodeIsUnfair",node="n3"}', value: 1}
          - {labels: '{alertname="HeteroIsSwitchedOff"}', value: 1}
          - {labels: '{alertname="HeteroAddsLongWaits"}', value: 1}
          - {labels: '{alertname="HeteroPutsJobsBack"}', value: 1}
          - {labels: '{alertname="HeteroLeavesRoomIdle"}', value: 1}
          - {labels: '{alertname="HeteroGpusAreIdle",node="n4"}', value: 1}
          - {labels: '{alertname="HeteroNoticesFail"}', value: 1}

  - name: the loop stalls, and the store cannot be pruned
    interval: 1m
    input_series:
      - {series: 'hetero_loop_lag_seconds{instance="a"}', values: 0x4 60+60x40}
      - {series: 'hetero_store_bytes{instance="a",kind="runs"}', values: 60x45}
      - {series: 'hetero_store_bytes{instance="a",kind="details"}', values: 30x9 50x35}
      - {series: 'hetero_store_limit_bytes{instance="a"}', values: 100x45}
    alert_rule_test:
      - {alertname: HeteroLoopIsStalled, eval_time: 4m, exp_alerts: []}
      - alertname: HeteroLoopIsStalled
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a answers, but decides nothing. Restart it."}
      - {alertname: HeteroStoreIsOverItsLimit, eval_time: 35m, exp_alerts: []}
      - alertname: HeteroStoreIsOverItsLimit
        eval_time: 42m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: The service cannot prune its records in Redis. Its log says why.}
