# Prometheus alert rules for tierfs. Name this file under rule_files.
groups:
  - name: tierfs
    rules:
      - alert: TierfsTierFailing
        expr: tierfs_tier_healthy{tier!="shared"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.tier }} tier of {{ $labels.mountpoint }} is failing; run 'tierfs doctor' on it"

      - alert: TierfsSharedTierFailing
        expr: tierfs_tier_healthy{tier="shared"} == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.mountpoint }} is doing without its shared tier; run 'tierfs doctor' on it"

      - alert: TierfsIndexDamaged
        expr: tierfs_index_damaged == 1
        labels: {severity: critical}
        annotations:
          summary: "The index of {{ $labels.mountpoint }} is damaged; flush, unmount and run 'tierfs recover'"

      - alert: TierfsWriteBackFailing
        expr: tierfs_failing_changes > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Changes to {{ $labels.mountpoint }} cannot be written back; 'tierfs status' says why"

      # Raise this if a rule delays write-back for longer.
      - alert: TierfsWriteBackBehind
        expr: tierfs_unflushed_age_seconds > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.mountpoint }} has had unflushed data for over an hour; run 'tierfs flush' on it"

      - alert: TierfsDiskFull
        expr: tierfs_drive_full == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.drive }}, under {{ $labels.mountpoint }}, is full; free space or lower its capacity"

      - alert: TierfsJobsWaiting
        expr: rate(tierfs_cold_wait_seconds_total[5m]) > 0.5
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Jobs on {{ $labels.mountpoint }} mostly wait for the cold tier; 'tierfs top' says which"

      - alert: TierfsErrors
        expr: rate(tierfs_tier_errors_total[5m]) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.tier }} tier of {{ $labels.mountpoint }} keeps giving errors; see the log"

      - alert: TierfsCopiesDamaged
        expr: increase(tierfs_scrub_damaged_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Scrubbing found damaged copies under {{ $labels.mountpoint }}; check the disks"

      - alert: TierfsWorkerRestarting
        expr: increase(tierfs_restarts_total[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "The worker of {{ $labels.mountpoint }} keeps restarting; see the log"

      # S3 refuses requests at 15 minutes.
      - alert: TierfsClockWrong
        expr: abs(tierfs_s3_clock_ahead_seconds) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The clock is over 5 minutes from that of the S3 server of {{ $labels.mountpoint }}; set the time"

      # A textfile outlives a daemon that is killed. An unmount on purpose fires this too, for an hour.
      - alert: TierfsSilent
        expr: time() - max_over_time(tierfs_timestamp_seconds[1h]) > 300
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.mountpoint }} has stopped reporting; run 'tierfs doctor' on it"
