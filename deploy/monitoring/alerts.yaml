# The scrape job must be called zerofs-fast, and all servers of one volume must have the same label `volume`.
groups:
  - name: zerofs-fast
    rules:
      # A failover takes well under a minute.
      - alert: ZerofsNoLeader
        expr: |
          count by (volume) (up{job="zerofs-fast"})
          unless
          count by (volume) (zerofs_serving == 1 unless on (volume, instance) zerofs_ha_role{role="replica"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Nobody serves {{ $labels.volume }}."
          next_step: Run `zerofs-fast status` on each node, or `zerofs-fast cluster status`.

      - alert: ZerofsWritesStopped
        expr: zerofs_replication_writes_stopped == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.volume }} has too few copies, and refuses writes."
          next_step: Bring back the node that `zerofs-fast cluster status` names, or the standby of a pair.

      - alert: ZerofsStoreDown
        expr: zerofs_store_failing == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach the bucket of {{ $labels.volume }}, so fsync and cold reads wait."
          next_step: Read the cause in its log. If only a leader is cut off, run `zerofs-fast switchover`.

      - alert: ZerofsSolo
        expr: zerofs_replication_mode{mode="solo"} == 1 and on (volume, instance) zerofs_ha_role{role="leader"} == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} leads {{ $labels.volume }} without a standby."
          next_step: Start the other node, or ask it why it waits with `zerofs-fast status`.

      - alert: ZerofsJournalsUnused
        expr: zerofs_replication_journals == 0 and on (volume, instance) zerofs_replication_covered == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "fsync on {{ $labels.volume }} waits for the bucket, and not for the journals."
          next_step: Check `journal_dir` and the log on both nodes, and restart the one whose disk has failed.

      - alert: ZerofsDegraded
        expr: |
          (zerofs_replication_copies < zerofs_replication_disks or zerofs_replication_absent_peers > 0)
          and on (volume, instance) zerofs_replication_writes_stopped == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.volume }} lacks a copy or its witness, and the next loss may stop it."
          next_step: Bring back the node that `zerofs-fast cluster status` names.

      - alert: ZerofsSingleCopy
        expr: zerofs_replication_single_copy_until_seconds > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.volume }} accepts writes in a single copy until {{ $value | humanizeTimestamp }}."
          next_step: Restore the second copy before then, or writes stop.

      - alert: ZerofsChecksFailing
        expr: increase(zerofs_replication_failed_checks_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not read DRBD's state in time."
          next_step: Read its log and `dmesg`. For a server in a container, see that `zerofs-fast replica` runs.

      - alert: ZerofsWritesUnconfirmed
        expr: increase(zerofs_replication_unconfirmed_writes_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Writes to {{ $labels.volume }} got EIO, because a copy was lost under them."
          next_step: Check the programs that were writing. Those writes may or may not have taken effect.

      - alert: ZerofsWritesMayBeLost
        # The second line is for an outage of more than an hour.
        expr: |
          max by (volume) (zerofs_lineage_token) > min by (volume) (min_over_time(zerofs_lineage_token[1h]))
          or max by (volume) (zerofs_lineage_token) > max by (volume) (max_over_time(zerofs_lineage_token[7d] offset 1h))
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.volume }} has a new lineage token, after a crash, a restore or a forced recovery."
          next_step: Check the programs that were writing. Those with unsynced writes got ESTALE from fsync.

      # A bucket fails a request now and then, and the retry hides that.
      - alert: ZerofsStoreErrors
        expr: increase(zerofs_store_errors_total[10m]) > 10
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Requests from {{ $labels.instance }} to the bucket of {{ $labels.volume }} keep failing."
          next_step: Read the cause in its log.

      - alert: ZerofsReplicaBehind
        expr: zerofs_serving == 0 and on (volume, instance) zerofs_ha_role{role="replica"} == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The replica {{ $labels.instance }} is behind {{ $labels.volume }}, and its clients wait."
          next_step: Check its way to the bucket. It answers again when it has caught up.

      - alert: ZerofsServerDown
        expr: up{job="zerofs-fast"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.volume }} does not answer."
          next_step: Read its log, and start it.

      - alert: ZerofsNearlyFull
        expr: max by (volume) (zerofs_used_bytes / zerofs_max_bytes) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.volume }} has used {{ $value | humanizePercentage }} of its limit."
          next_step: Delete files, or raise `filesystem.max_size_gb`.
