# For "promtool test rules". The job "sick" has every kind of trouble, "well" has
# none that matters, and "cron" loses races for ticks and fails once.
rule_files: [../alerts.yml]
tests:
  - interval: 1m
    input_series:
      - series: 'pawl_lock_acquisitions_total{job="sick", pawl_name="n", pawl_outcome="acquired"}'
        values: '0+60x20'
      - series: 'pawl_lock_acquisitions_total{job="sick", pawl_name="n", pawl_outcome="busy"}'
        values: '0+60x20'
      - series: 'pawl_lock_acquisitions_total{job="sick", pawl_name="n", pawl_outcome="unavailable"}'
        values: '0+60x20'
      - series: 'pawl_lock_losses_total{job="sick", pawl_name="n", pawl_reason="expired"}'
        values: '_x18 1 1 1'
      - series: 'pawl_fence_refusals_total{job="sick", pawl_name="n"}'
        values: '0x18 1 1'
      - series: 'pawl_lock_renewal_failures_total{job="sick", pawl_name="n"}'
        values: '0+60x20'
      - series: 'pawl_lock_release_failures_total{job="sick", pawl_name="n"}'
        values: '0+60x20'
      - series: 'pawl_lock_wait_duration_seconds_bucket{job="sick", pawl_name="n", le="5"}'
        values: '0x20'
      - series: 'pawl_lock_wait_duration_seconds_bucket{job="sick", pawl_name="n", le="10"}'
        values: '0+60x20'
      - series: 'pawl_lock_wait_duration_seconds_bucket{job="sick", pawl_name="n", le="+Inf"}'
        values: '0+60x20'
      - series: 'pawl_lock_oldest_hold_age_seconds{job="sick", pawl_name="n"}'
        values: '0+60x20'
      - series: 'pawl_lock_acquisitions_total{job="well", pawl_name="n", pawl_outcome="acquired"}'
        values: '0+60x20'
      - series: 'pawl_lock_acquisitions_total{job="well", pawl_name="n", pawl_outcome="busy"}'
        values: '0+1x20'
      - series: 'pawl_lock_acquisitions_total{job="well", pawl_name="n", pawl_outcome="unavailable"}'
        values: '0x20'
      - series: 'pawl_lock_losses_total{job="well", pawl_name="n", pawl_reason="expired"}'
        values: '3x20'
      - series: 'pawl_fence_refusals_total{job="well", pawl_name="n"}'
        values: '0x20'
      - series: 'pawl_lock_renewal_failures_total{job="well", pawl_name="n"}'
        values: '0x18 1 1'
      - series: 'pawl_lock_release_failures_total{job="well", pawl_name="n"}'
        values: '0x20'
      - series: 'pawl_lock_wait_duration_seconds_bucket{job="well", pawl_name="n", le="5"}'
        values: '0+60x20'
      - series: 'pawl_lock_wait_duration_seconds_bucket{job="well", pawl_name="n", le="10"}'
        values: '0+60x20'
      - series: 'pawl_lock_wait_duration_seconds_bucket{job="well", pawl_name="n", le="+Inf"}'
        values: '0+60x20'
      - series: 'pawl_lock_oldest_hold_age_seconds{job="well", pawl_name="n"}'
        values: '2x20'
      - series: 'pawl_lock_acquisitions_total{job="cron", pawl_name="n", pawl_outcome="busy"}'
        values: '0+60x20'
      - series: 'pawl_job_runs_total{job="cron", pawl_name="n", pawl_outcome="failed"}'
        values: '0x18 1 1'
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="PawlStoreUnavailable", job="sick"}', value: 1}
          - {labels: '{alertname="PawlLockLost", job="sick"}', value: 1}
          - {labels: '{alertname="PawlStaleWriteRefused", job="sick"}', value: 1}
          - {labels: '{alertname="PawlRenewalsFailing", job="sick"}', value: 1}
          - {labels: '{alertname="PawlReleasesFailing", job="sick"}', value: 1}
          - {labels: '{alertname="PawlOftenBusy", job="sick"}', value: 1}
          - {labels: '{alertname="PawlSlowWaits", job="sick"}', value: 1}
          - {labels: '{alertname="PawlHoldStuck", job="sick"}', value: 1}
          - {labels: '{alertname="PawlJobFailed", job="cron"}', value: 1}
