# Run with: promtool test rules alerts_test.yml
#
# Each case has a job or an instance that must fire, beside ones that must not.
rule_files: [../alerts.yml]
evaluation_interval: 30s
tests:
  - name: a lost quorum fires, and neither an election, one cut-off node nor a founding does
    interval: 30s
    input_series:
      - {series: 'quorate_has_leader{job="lost", instance="a"}', values: 1 0x9}
      - {series: 'quorate_state{job="lost", instance="a", state="follower"}', values: 1x10}
      - {series: 'quorate_has_leader{job="election", instance="a"}', values: 1 1 1 1 0 1}
      - {series: 'quorate_state{job="election", instance="a", state="follower"}', values: 1x10}
      - {series: 'quorate_has_leader{job="cut", instance="a"}', values: 0x10}
      - {series: 'quorate_has_leader{job="cut", instance="b"}', values: 1x10}
      - {series: 'quorate_state{job="cut", instance="a", state="follower"}', values: 1x10}
      - {series: 'quorate_has_leader{job="new", instance="a"}', values: 0x10}
      - {series: 'quorate_state{job="new", instance="a", state="waiting"}', values: 1x10}
      - {series: 'quorate_state{job="new", instance="a", state="follower"}', values: 0x10}
    alert_rule_test:
      - eval_time: 2m
        alertname: QuorateNoLeader
        exp_alerts:
          - exp_labels: {job: lost, severity: critical}
            exp_annotations: {summary: "No node of lost knows a leader, so nothing can be written."}

  - name: hung disks fire although there is a leader, and neither an election nor a lost quorum does
    interval: 30s
    input_series:
      - {series: 'quorate_has_leader{job="hung", instance="a"}', values: 1x10}
      - {series: 'quorate_healthy_majority{job="hung", instance="a"}', values: 1 0x9}
      - {series: 'quorate_fsync_running_seconds{job="hung", instance="a"}', values: 0.002x10}
      - {series: 'quorate_fsync_running_seconds{job="hung", instance="b"}', values: 0+30x10}
      - {series: 'quorate_apply_running_seconds{job="hung", instance="a"}', values: 0.002x10}
      - {series: 'quorate_apply_running_seconds{job="hung", instance="c"}', values: 0+30x10}
      - {series: 'quorate_has_leader{job="flapping", instance="a"}', values: 1 0 1 0 1 0}
      - {series: 'quorate_healthy_majority{job="flapping", instance="a"}', values: 0x10}
      - {series: 'quorate_has_leader{job="election", instance="a"}', values: 1 1 1 1 0 1}
      - {series: 'quorate_healthy_majority{job="election", instance="a"}', values: 1 1 1 1 0 1}
      - {series: 'quorate_has_leader{job="lost", instance="a"}', values: 1 0x9}
      - {series: 'quorate_healthy_majority{job="lost", instance="a"}', values: 1 0x9}
    alert_rule_test:
      - eval_time: 2m
        alertname: QuorateNoHealthyMajority
        exp_alerts:
          - exp_labels: {job: hung, severity: critical}
            exp_annotations: {summary: "No majority of the voters of hung keeps up with a leader, so writes are slow or have stopped."}
          - exp_labels: {job: flapping, severity: critical}
            exp_annotations: {summary: "No majority of the voters of flapping keeps up with a leader, so writes are slow or have stopped."}
      - eval_time: 30s
        alertname: QuorateDiskHung
        exp_alerts:
          - exp_labels: {job: hung, instance: b, severity: critical}
            exp_annotations: {summary: "A write to the log of b has not returned for over 10 seconds."}
      - eval_time: 30s
        alertname: QuorateApplyHung
        exp_alerts:
          - exp_labels: {job: hung, instance: c, severity: critical}
            exp_annotations: {summary: "An apply or a commit on c has not returned for over 10 seconds."}

  - name: a voter that stays down fires, and neither a restart nor a cluster of one does
    interval: 1m
    input_series:
      - {series: 'quorate_failure_tolerance{job="down"}', values: 0x10}
      - {series: 'quorate_has_leader{job="down"}', values: 1x10}
      - {series: 'quorate_members{job="down", role="voter"}', values: 3x10}
      - {series: 'quorate_member_healthy{job="down", instance="a", member="c"}', values: 0 0 0 stale}
      - {series: 'quorate_member_healthy{job="down", instance="b", member="c"}', values: _x3 0x7}
      - {series: 'quorate_failure_tolerance{job="restart"}', values: 1x4 0 0 1}
      - {series: 'quorate_has_leader{job="restart"}', values: 1x10}
      - {series: 'quorate_members{job="restart", role="voter"}', values: 3x10}
      - {series: 'quorate_member_healthy{job="restart", instance="a", member="c"}', values: 1x4 0 0 1}
      - {series: 'quorate_failure_tolerance{job="alone"}', values: 0x10}
      - {series: 'quorate_has_leader{job="alone"}', values: 1x10}
      - {series: 'quorate_members{job="alone", role="voter"}', values: 1x10}
    alert_rule_test:
      - eval_time: 6m
        alertname: QuorateNoFailureTolerance
        exp_alerts:
          - exp_labels: {job: down, severity: critical}
            exp_annotations: {summary: "One more failed voter would stop down."}
      - eval_time: 6m
        alertname: QuorateMemberUnhealthy
        exp_alerts:
          - exp_labels: {job: down, member: c, severity: warning}
            exp_annotations: {summary: "c does not answer the leader of down, or is behind."}

  - name: lasting trouble on one node fires, and ordinary figures do not
    interval: 1m
    input_series:
      - {series: 'quorate_ready{instance="sick"}', values: 0x20}
      - {series: 'quorate_ready{instance="well"}', values: 0x3 1x17}
      - {series: 'quorate_observer_ready{instance="sick"}', values: 0x20}
      - {series: 'quorate_observer_ready{instance="well"}', values: 0x3 1x17}
      - {series: 'quorate_fsync_duration_seconds_bucket{instance="sick", le="0.128"}', values: 0+90x20}
      - {series: 'quorate_fsync_duration_seconds_bucket{instance="sick", le="0.256"}', values: 0+100x20}
      - {series: 'quorate_fsync_duration_seconds_bucket{instance="sick", le="+Inf"}', values: 0+100x20}
      - {series: 'quorate_fsync_duration_seconds_bucket{instance="well", le="0.128"}', values: 0+999x20}
      - {series: 'quorate_fsync_duration_seconds_bucket{instance="well", le="0.256"}', values: 0+1000x20}
      - {series: 'quorate_fsync_duration_seconds_bucket{instance="well", le="+Inf"}', values: 0+1000x20}
      - {series: 'quorate_proposal_duration_seconds_bucket{instance="sick", le="0.512"}', values: 0+90x20}
      - {series: 'quorate_proposal_duration_seconds_bucket{instance="sick", le="1.024"}', values: 0+100x20}
      - {series: 'quorate_proposal_duration_seconds_bucket{instance="sick", le="+Inf"}', values: 0+100x20}
      - {series: 'quorate_proposal_duration_seconds_bucket{instance="idle", le="0.512"}', values: 0x20}
      - {series: 'quorate_proposal_duration_seconds_bucket{instance="idle", le="+Inf"}', values: 0x20}
      - {series: 'quorate_commit_lag_entries{instance="sick"}', values: 3000x20}
      - {series: 'quorate_apply_lag_entries{instance="sick"}', values: 3000x20}
      - {series: 'quorate_commit_lag_entries{instance="well"}', values: 2x20}
      - {series: 'quorate_apply_lag_entries{instance="well"}', values: 2x20}
      - {series: 'quorate_slow_applies_total{instance="sick"}', values: 0+2x20}
      - {series: 'quorate_slow_applies_total{instance="well"}', values: 50x10 51x10}
    alert_rule_test:
      - eval_time: 15m
        alertname: QuorateNodeNotReady
        exp_alerts:
          - exp_labels: &sick {instance: sick, severity: warning}
            exp_annotations: {summary: "sick is not ready; its status says why."}
      - eval_time: 15m
        alertname: QuorateObserverNotReady
        exp_alerts:
          - exp_labels: *sick
            exp_annotations: {summary: "The observer sick is not ready; its status says why."}
      - eval_time: 15m
        alertname: QuorateSlowDisk
        exp_alerts:
          - exp_labels: *sick
            exp_annotations: {summary: "One fsync in a hundred takes over 128 ms on sick."}
      - eval_time: 15m
        alertname: QuorateSlowWrites
        exp_alerts:
          - exp_labels: *sick
            exp_annotations: {summary: "One write in a hundred takes over half a second through sick."}
      - eval_time: 15m
        alertname: QuorateFallingBehind
        exp_alerts:
          - exp_labels: *sick
            exp_annotations: {summary: "sick is over 5,000 entries behind its leader."}
      - eval_time: 15m
        alertname: QuorateSlowApplies
        exp_alerts:
          - exp_labels: *sick
            exp_annotations: {summary: "sick keeps taking over 100 ms to apply an entry."}

  - name: lasting trouble in a cluster fires, and a rolling restart or a drain does not
    interval: 1m
    input_series:
      - {series: 'quorate_leader_changes_total{job="sick"}', values: 0+1x20}
      - {series: 'quorate_leader_changes_total{job="well"}', values: 7x10 8 9 0 1x7}
      - {series: 'quorate_oldest_blocked_operation_seconds{job="sick", instance="a"}', values: 0+60x20}
      - {series: 'quorate_oldest_blocked_operation_seconds{job="sick", instance="restarted"}', values: 0+60x10 0+60x9}
      - {series: 'quorate_oldest_blocked_operation_seconds{job="well"}', values: 0+60x10 0x9}
      - {series: 'quorate_leases_overdue{job="sick"}', values: 20000+100x20}
      - {series: 'quorate_leases_overdue{job="well"}', values: 0x10 4000000-1000000x4 0x5}
    alert_rule_test:
      - eval_time: 16m
        alertname: QuorateLeaderFlapping
        exp_alerts:
          - exp_labels: &cluster {job: sick, severity: warning}
            exp_annotations: {summary: "sick has changed its leader over five times in 15 minutes."}
      - eval_time: 16m
        alertname: QuorateOperationBlocked
        exp_alerts:
          - exp_labels: *cluster
            exp_annotations: {summary: "A membership operation of sick has waited for over 15 minutes."}
      - eval_time: 13m
        alertname: QuorateLeaseBacklog
        exp_alerts:
          - exp_labels: *cluster
            exp_annotations: {summary: "sick has had over 10,000 overdue leases for 10 minutes."}

  - name: a certificate warns a week ahead, and is critical a day ahead
    interval: 1m
    input_series:
      - {series: 'quorate_certificate_expiry_timestamp_seconds{instance="hour"}', values: 3600x2}
      - {series: 'quorate_certificate_expiry_timestamp_seconds{instance="days"}', values: 259200x2}
      - {series: 'quorate_certificate_expiry_timestamp_seconds{instance="month"}', values: 2592000x2}
    alert_rule_test:
      - eval_time: 1m
        alertname: QuorateCertificateExpiring
        exp_alerts:
          - exp_labels: {instance: hour, severity: warning}
            exp_annotations: {summary: "The certificate of hour expires within a week."}
          - exp_labels: {instance: days, severity: warning}
            exp_annotations: {summary: "The certificate of days expires within a week."}
      - eval_time: 1m
        alertname: QuorateCertificateExpiresToday
        exp_alerts:
          - exp_labels: {instance: hour, severity: critical}
            exp_annotations: {summary: "The certificate of hour expires within a day, or has expired."}

  - name: turning clients away warns until five minutes after it has ended
    interval: 1m
    input_series:
      - {series: 'quorate_refusing_clients{instance="a"}', values: 0 1 0x9}
    alert_rule_test:
      - eval_time: 2m
        alertname: QuorateRefusingClients
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations: {summary: "a is short of file descriptors, and turns new clients away."}
      - eval_time: 7m
        alertname: QuorateRefusingClients

  - name: a node that is left with mixed TLS fires after a day
    interval: 5m
    input_series:
      - {series: 'quorate_mixed_tls{instance="left"}', values: 1x300}
      - {series: 'quorate_mixed_tls{instance="moved"}', values: 1x100 0x199}
    alert_rule_test:
      - eval_time: 24h10m
        alertname: QuorateMixedTLS
        exp_alerts:
          - exp_labels: {instance: left, severity: warning}
            exp_annotations: {summary: "left has accepted plaintext beside TLS for over a day."}
