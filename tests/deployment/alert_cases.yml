# For `promtool test rules`. Each case lists everything that fires, and two replicas must give one alert.
rule_files: [../../beat/alerts.yml]
tests:
  - name: a healthy cluster, a replica that cannot read, and troubles that pass
    interval: 1m
    input_series:
      - {series: 'tempus_up{job="t",instance="a"}', values: 1x40}
      - {series: 'tempus_up{job="t",instance="b"}', values: 0x40}
      - {series: 'tempus_has_leader{job="t",instance="a"}', values: 1x39 0}
      - {series: 'tempus_replicas{job="t",instance="a"}', values: 2x35 1x4}
      - {series: 'tempus_lateness_seconds{job="t",instance="a"}', values: 1x39 90}
      - {series: 'tempus_oldest_waiting_run_seconds{job="t",instance="a",state="pending"}', values: 900x40}
      - {series: 'tempus_failures_in_row{job="t",instance="a",job_name="report"}', values: 2x40}
      - {series: 'tempus_dead_letters{job="t",instance="a"}', values: 0x30 1x9}
      - {series: 'tempus_problems{job="t",instance="a",kind="no_worker"}', values: 0x40}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 40m, exp_samples: []}

  - name: no beat
    interval: 1m
    input_series:
      - {series: 'tempus_up{job="t",instance="a"}', values: 1 1 stale}
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="TempusDown"}', value: 1}]

  - name: no database
    interval: 1m
    input_series:
      - {series: 'tempus_up{job="t",instance="a"}', values: 0x5}
      - {series: 'tempus_up{job="t",instance="b"}', values: 0x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples: [{labels: '{alertname="TempusStoreUnreachable"}', value: 1}]

  - name: everything else is wrong
    interval: 1m
    input_series:
      - {series: 'tempus_up{job="t",instance="a"}', values: 1x40}
      - {series: 'tempus_has_leader{job="t",instance="a"}', values: 0x40}
      - {series: 'tempus_replicas{job="t",instance="a"}', values: 1x40}
      - {series: 'tempus_lateness_seconds{job="t",instance="a"}', values: 0+60x40}
      - {series: 'tempus_oldest_waiting_run_seconds{job="t",instance="a",state="queued"}', values: 0+60x40}
      - {series: 'tempus_failures_in_row{job="t",instance="a",job_name="report"}', values: 3x40}
      - {series: 'tempus_failures_in_row{job="t",instance="b",job_name="report"}', values: 3x40}
      - {series: 'tempus_dead_letters{job="t",instance="a"}', values: 4x40}
      - {series: 'tempus_dead_letters{job="t",instance="b"}', values: 4x40}
      - {series: 'tempus_problems{job="t",instance="a",kind="no_worker"}', values: 1x40}
      - {series: 'tempus_problems{job="t",instance="a",kind="runs_late"}', values: 1x40}
      - {series: 'tempus_problems{job="t",instance="a",kind="not_sending"}', values: 1x40}
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="TempusNoLeader"}', value: 1}
          - {labels: '{alertname="TempusOneReplica"}', value: 1}
          - {labels: '{alertname="TempusNotSending"}', value: 1}
          - {labels: '{alertname="TempusRunsLate"}', value: 1}
          - {labels: '{alertname="TempusRunsWaiting"}', value: 1}
          - {labels: '{alertname="TempusJobFailing"}', value: 1}
          - {labels: '{alertname="TempusDeadLetters"}', value: 1}
          - {labels: '{alertname="TempusWatchdog"}', value: 1}
    alert_rule_test:
      - alertname: TempusJobFailing
        eval_time: 1m
        exp_alerts:
          - exp_labels: {job: t, job_name: report, severity: warning}
            exp_annotations: {summary: The job report keeps failing.}
