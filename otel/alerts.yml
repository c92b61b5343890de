# Prometheus alert rules for Pawl. The thresholds are starting points.
#
# "(x unless x offset 5m) or increase(x[5m])" also counts a series that is new,
# whose first sample increase() would take for the baseline.
groups:
  - name: pawl
    rules:
      - alert: PawlStoreUnavailable
        expr: |-
          sum by (job) (rate(pawl_lock_acquisitions_total{pawl_outcome="unavailable"}[2m])) > 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job }} cannot reach its lock store"
          description: No work that needs a lock can start. Run pawl doctor.

      - alert: PawlLockLost
        expr: |-
          sum by (job, pawl_name, pawl_reason) (
            (pawl_lock_losses_total unless pawl_lock_losses_total offset 5m)
            or increase(pawl_lock_losses_total[5m])
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }}/{{ $labels.pawl_name }} lost a lock ({{ $labels.pawl_reason }})"
          description: Another holder may have run beside the last of the work. The hold span names the key.

      - alert: PawlStaleWriteRefused
        expr: |-
          sum by (job, pawl_name) (
            (pawl_fence_refusals_total unless pawl_fence_refusals_total offset 5m)
            or increase(pawl_fence_refusals_total[5m])
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: "A fence refused a write from {{ $labels.job }}/{{ $labels.pawl_name }}"
          description: The data is safe, but a holder outlived its lease. Look for pauses, and for writes that have no fence.

      - alert: PawlRenewalsFailing
        expr: |-
          sum by (job) (rate(pawl_lock_renewal_failures_total[2m])) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} keeps failing to renew leases"
          description: Holds are lost once their leases run out. Run pawl doctor.

      - alert: PawlReleasesFailing
        expr: |-
          sum by (job) (rate(pawl_lock_release_failures_total[2m])) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} keeps failing to release locks"
          description: Successors may have to wait out a lease. Run pawl doctor.

      # Jobs are left out: replicas race for each tick, and all but one lose.
      - alert: PawlOftenBusy
        expr: |-
          (
            sum by (job, pawl_name) (rate(pawl_lock_acquisitions_total{pawl_outcome="busy"}[5m]))
            / sum by (job, pawl_name) (rate(pawl_lock_acquisitions_total[5m]))
            unless on (job, pawl_name) (pawl_job_runs_total or pawl_job_skips_total)
          ) > 0.25
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }}/{{ $labels.pawl_name }} turns over a quarter of its calls away"
          description: Find the hot keys with pawl ls, then shorten the holds or split the keys.

      - alert: PawlSlowWaits
        expr: |-
          histogram_quantile(0.99, sum by (job, pawl_name, le) (rate(pawl_lock_wait_duration_seconds_bucket[5m]))) > 5
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }}/{{ $labels.pawl_name }} waits over 5 s for locks"
          description: That is the 99th percentile. See who holds and who waits with pawl ls.

      - alert: PawlHoldStuck
        expr: |-
          max by (job, instance, pawl_name) (pawl_lock_oldest_hold_age_seconds) > 600
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }}/{{ $labels.pawl_name }} has held a lock for over ten minutes"
          description: Find the holder with pawl ls, and end a stuck hold with pawl break. MaxHold does that unattended.

      - alert: PawlJobFailed
        expr: |-
          sum by (job, pawl_name) (
            (pawl_job_runs_total{pawl_outcome="failed"} unless pawl_job_runs_total{pawl_outcome="failed"} offset 5m)
            or increase(pawl_job_runs_total{pawl_outcome="failed"}[5m])
          ) > 0
        labels:
          severity: warning
        annotations:
          summary: "A run of {{ $labels.job }}/{{ $labels.pawl_name }} failed"
          description: The log has its error.
