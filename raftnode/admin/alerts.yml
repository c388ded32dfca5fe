# Prometheus alert rules for quorate. They assume one job for each cluster, which
# scrapes every node. docs/operations.md says what to do about each.
groups:
  - name: quorate
    rules:
      # A node that waits to be added, or was removed, is not expected to know a leader.
      - alert: QuorateNoLeader
        expr: |
          max by (job) (quorate_has_leader) == 0
            and on (job) quorate_state{state=~"learner|follower|leader"} == 1
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "No node of {{ $labels.job }} knows a leader, so nothing can be written."

      # A leader that can commit nothing stays if no other could do better, as when most disks
      # hang. This also fires if leaders come and go too fast for QuorateNoLeader.
      - alert: QuorateNoHealthyMajority
        expr: |
          max by (job) (quorate_healthy_majority) == 0
            and max by (job) (max_over_time(quorate_has_leader[1m])) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No majority of the voters of {{ $labels.job }} keeps up with a leader, so writes are slow or have stopped."

      # A sync or an apply is counted in its histogram only once it has returned.
      - alert: QuorateDiskHung
        expr: quorate_fsync_running_seconds > 10
        labels: {severity: critical}
        annotations:
          summary: "A write to the log of {{ $labels.instance }} has not returned for over 10 seconds."

      - alert: QuorateApplyHung
        expr: quorate_apply_running_seconds > 10
        labels: {severity: critical}
        annotations:
          summary: "An apply or a commit on {{ $labels.instance }} has not returned for over 10 seconds."

      - alert: QuorateNoFailureTolerance
        expr: |
          max by (job) (quorate_failure_tolerance) == 0
            and max by (job) (quorate_has_leader) == 1
            and max by (job) (quorate_members{role="voter"}) > 2
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "One more failed voter would stop {{ $labels.job }}."

      - alert: QuorateMemberUnhealthy
        expr: max by (job, member) (quorate_member_healthy) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.member }} does not answer the leader of {{ $labels.job }}, or is behind."

      - alert: QuorateNodeNotReady
        expr: quorate_ready == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not ready; its status says why."

      # At the limit, a node takes a new client whenever another has left.
      - alert: QuorateRefusingClients
        expr: max_over_time(quorate_refusing_clients[5m]) == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is short of file descriptors, and turns new clients away."

      - alert: QuorateLeaderFlapping
        expr: max by (job) (increase(quorate_leader_changes_total[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has changed its leader over five times in 15 minutes."

      - alert: QuorateSlowDisk
        expr: histogram_quantile(0.99, rate(quorate_fsync_duration_seconds_bucket[5m])) > 0.128
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One fsync in a hundred takes over 128 ms on {{ $labels.instance }}."

      - alert: QuorateSlowWrites
        expr: histogram_quantile(0.99, rate(quorate_proposal_duration_seconds_bucket[5m])) > 0.512
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One write in a hundred takes over half a second through {{ $labels.instance }}."

      - alert: QuorateFallingBehind
        expr: quorate_commit_lag_entries + quorate_apply_lag_entries > 5000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is over 5,000 entries behind its leader."

      - alert: QuorateSlowApplies
        expr: increase(quorate_slow_applies_total[10m]) > 10
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps taking over 100 ms to apply an entry."

      - alert: QuorateOperationBlocked
        expr: max by (job) (quorate_oldest_blocked_operation_seconds) > 15 * 60
        labels: {severity: warning}
        annotations:
          summary: "A membership operation of {{ $labels.job }} has waited for over 15 minutes."

      - alert: QuorateLeaseBacklog
        expr: min by (job) (quorate_leases_overdue) > 10000
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has had over 10,000 overdue leases for 10 minutes."

      - alert: QuorateCertificateExpiring
        expr: quorate_certificate_expiry_timestamp_seconds - time() < 7 * 24 * 3600
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires within a week."

      - alert: QuorateCertificateExpiresToday
        expr: quorate_certificate_expiry_timestamp_seconds - time() < 24 * 3600
        labels: {severity: critical}
        annotations:
          summary: "The certificate of {{ $labels.instance }} expires within a day, or has expired."

      - alert: QuorateMixedTLS
        expr: quorate_mixed_tls == 1
        for: 24h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has accepted plaintext beside TLS for over a day."

      - alert: QuorateObserverNotReady
        expr: quorate_observer_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The observer {{ $labels.instance }} is not ready; its status says why."
