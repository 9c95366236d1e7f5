# Every replica reports the whole store, so each rule takes the `max` over the replicas of one scrape job.
groups:
  - name: tempus
    rules:
      - alert: TempusDown
        expr: absent(tempus_up)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No beat answers, so nothing may be scheduled.

      - alert: TempusStoreUnreachable
        expr: max by (job) (tempus_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No beat can read the database.

      - alert: TempusNoLeader
        expr: max by (job) (tempus_has_leader) == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: No beat leads, so lost runs are not rescued.

      - alert: TempusOneReplica
        expr: max by (job) (tempus_replicas) < 2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Beat has no spare replica.

      - alert: TempusNotSending
        expr: max by (job) (tempus_problems{kind=~"no_scheduler|not_sending"}) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Every beat stands by or cannot send. Run `tempus status`.

      - alert: TempusRunsLate
        expr: max by (job) (tempus_lateness_seconds) > 60
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Runs are due and are not being sent. Check the broker.

      - alert: TempusRunsWaiting
        expr: max by (job) (tempus_oldest_waiting_run_seconds{state="queued"}) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A run has waited over ten minutes for a worker.

      - alert: TempusJobFailing
        expr: max by (job, job_name) (tempus_failures_in_row) >= 3
        labels: {severity: warning}
        annotations:
          summary: The job {{ $labels.job_name }} keeps failing.

      - alert: TempusDeadLetters
        expr: max by (job) (tempus_dead_letters) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Dead letters wait to be replayed or discarded.

      - alert: TempusWatchdog
        expr: max by (job, kind) (tempus_problems{kind!~"runs_late|no_scheduler|not_sending"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: There is a problem of the kind {{ $labels.kind }}. Run `tempus status`.
