# promtool test rules alerts-test.yaml. Each check lists all that fires, so an alert too many fails it as well.
rule_files: [alerts.yaml]
evaluation_interval: 30s

tests:
  - name: a quick failover of a pair is quiet, and staying Solo is not
    interval: 30s
    input_series:
      - {series: 'up{job="zerofs-fast", volume="v", instance="a"}', values: 1x3 0x20}
      - {series: 'up{job="zerofs-fast", volume="v", instance="b"}', values: 1x24}
      - {series: 'zerofs_serving{volume="v", instance="a"}', values: 1x3 stale}
      - {series: 'zerofs_serving{volume="v", instance="b"}', values: 0x4 1x19}
      - {series: 'zerofs_ha_role{volume="v", instance="b", role="leader"}', values: 0x4 1x19}
      - {series: 'zerofs_ha_role{volume="v", instance="b", role="replica"}', values: 0x24}
      - {series: 'zerofs_replication_mode{volume="v", instance="b", mode="solo"}', values: 0x4 1x19}
      - {series: 'zerofs_replication_copies{volume="v", instance="b"}', values: 2x3 0 1x60}
      - {series: 'zerofs_lineage_token{volume="v", instance="b"}', values: 7x24}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[4m])', eval_time: 4m, exp_samples: []}
      - expr: &firing count by (alertname, volume, instance) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="ZerofsSolo", volume="v", instance="b"}', value: 1}
          - {labels: '{alertname="ZerofsServerDown", volume="v", instance="a"}', value: 1}

  - name: no leader, although a replica and another volume are served
    interval: 1m
    input_series:
      - {series: 'up{job="zerofs-fast", volume="v", instance="a"}', values: 1x5}
      - {series: 'zerofs_serving{volume="v", instance="a"}', values: 0x5}
      - {series: 'zerofs_serving{volume="v", instance="r"}', values: 1x5}
      - {series: 'zerofs_ha_role{volume="v", instance="r", role="replica"}', values: 1x5}
      - {series: 'up{job="zerofs-fast", volume="w", instance="c"}', values: 1x5}
      - {series: 'zerofs_serving{volume="w", instance="c"}', values: 1x5}
      - {series: 'up{job="zerofs-fast", volume="gone", instance="d"}', values: 0x5}
      - {series: 'up{job="other", instance="e"}', values: 0x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="ZerofsNoLeader", volume="v"}', value: 1}
          - {labels: '{alertname="ZerofsNoLeader", volume="gone"}', value: 1}

  - name: ha-2 loses a node, stops writes, gets a decision, and has its copy back
    interval: 1m
    input_series:
      - {series: 'zerofs_replication_copies{volume="v", instance="ip"}', values: 2x4 1x9 2x15}
      - {series: 'zerofs_replication_writes_stopped{volume="v", instance="ip"}', values: 0x4 1x4 0x20}
      - {series: 'zerofs_replication_single_copy_until_seconds{volume="v", instance="ip"}', values: 0x9 86400x4 0x15}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - expr: *firing
        eval_time: 9m
        exp_samples: [{labels: '{alertname="ZerofsWritesStopped", volume="v", instance="ip"}', value: 1}]
      - {expr: *firing, eval_time: 25m, exp_samples: []}
    alert_rule_test:
      - alertname: ZerofsSingleCopy
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, volume: v, instance: ip}
            exp_annotations:
              summary: v accepts writes in a single copy until 1970-01-02 00:00:00 +0000 UTC.
              next_step: Restore the second copy before then, or writes stop.

  - name: journals that a Connected pair does not use
    interval: 1m
    input_series:
      - {series: 'zerofs_replication_journals{volume="v", instance="a"}', values: 1x2 0x10}
      - {series: 'zerofs_replication_covered{volume="v", instance="a"}', values: 1x12}
      - {series: 'zerofs_replication_journals{volume="solo", instance="b"}', values: 0x12}
      - {series: 'zerofs_replication_covered{volume="solo", instance="b"}', values: 0x12}
    promql_expr_test:
      - {expr: *firing, eval_time: 7m, exp_samples: []}
      - expr: *firing
        eval_time: 9m
        exp_samples: [{labels: '{alertname="ZerofsJournalsUnused", volume="v", instance="a"}', value: 1}]

  - name: two copies are too few for ha-3, and enough for ha-2 unless its witness is away
    interval: 1m
    input_series:
      - {series: 'zerofs_replication_copies{volume="three", instance="ip"}', values: 3x4 2x15}
      - {series: 'zerofs_replication_writes_stopped{volume="three", instance="ip"}', values: 0x20}
      - {series: 'zerofs_replication_copies{volume="two", instance="ip2"}', values: 2x20}
      - {series: 'zerofs_replication_writes_stopped{volume="two", instance="ip2"}', values: 0x20}
      - {series: 'zerofs_replication_disks{volume="three", instance="ip"}', values: 3x20}
      - {series: 'zerofs_replication_disks{volume="two", instance="ip2"}', values: 2x20}
      - {series: 'zerofs_replication_absent_peers{volume="two", instance="ip2"}', values: 0x20}
      - {series: 'zerofs_replication_absent_peers{volume="blind", instance="ip3"}', values: 0x4 1x15}
      - {series: 'zerofs_replication_writes_stopped{volume="blind", instance="ip3"}', values: 0x20}
      - {series: 'zerofs_replication_copies{volume="pair", instance="a"}', values: 2x4 1x15}
    promql_expr_test:
      - {expr: *firing, eval_time: 14m, exp_samples: []}
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="ZerofsDegraded", volume="three", instance="ip"}', value: 1}
          - {labels: '{alertname="ZerofsDegraded", volume="blind", instance="ip3"}', value: 1}

  - name: failed checks and unconfirmed writes fire for a while, and a restart's reset does not
    interval: 1m
    input_series:
      - {series: 'zerofs_replication_failed_checks_total{volume="v", instance="ip"}', values: 4x2 0x2 1x20}
      - {series: 'zerofs_replication_unconfirmed_writes_total{volume="v", instance="ip"}', values: 9x2 0x2 3x20}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="ZerofsChecksFailing", volume="v", instance="ip"}', value: 1}
          - {labels: '{alertname="ZerofsWritesUnconfirmed", volume="v", instance="ip"}', value: 1}
      - {expr: *firing, eval_time: 25m, exp_samples: []}

  - name: a new lineage token, on another node
    interval: 1m
    input_series:
      - {series: 'zerofs_lineage_token{volume="v", instance="a"}', values: 7x4 stale}
      - {series: 'zerofs_lineage_token{volume="v", instance="b"}', values: _x6 8x70}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: [{labels: '{alertname="ZerofsWritesMayBeLost", volume="v"}', value: 1}]
      - {expr: *firing, eval_time: 70m, exp_samples: []}

  - name: a new lineage token after a long outage
    interval: 1m
    input_series:
      - {series: 'zerofs_lineage_token{volume="v", instance="a"}', values: 7x4 stale _x120 8x70}
    promql_expr_test:
      - expr: *firing
        eval_time: 130m
        exp_samples: [{labels: '{alertname="ZerofsWritesMayBeLost", volume="v"}', value: 1}]
      - {expr: *firing, eval_time: 190m, exp_samples: []}

  - name: a store that hiccups, one that fails often, and one that is down
    interval: 1m
    input_series:
      - {series: 'zerofs_store_errors_total{volume="v", instance="hiccup"}', values: 0x5 3x15}
      - {series: 'zerofs_store_failing{volume="v", instance="hiccup"}', values: 0x13 1 0x5}
      - {series: 'zerofs_store_errors_total{volume="v", instance="often"}', values: 0+5x20}
      - {series: 'zerofs_store_failing{volume="v", instance="down"}', values: 0x10 1x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 14m30s
        exp_samples:
          - {labels: '{alertname="ZerofsStoreErrors", volume="v", instance="often"}', value: 1}
          - {labels: '{alertname="ZerofsStoreDown", volume="v", instance="down"}', value: 1}

  - name: a replica that does not serve is behind, and a standby is not
    interval: 1m
    input_series:
      - {series: 'zerofs_serving{volume="v", instance="r"}', values: 1 1 0x3}
      - {series: 'zerofs_ha_role{volume="v", instance="r", role="replica"}', values: 1x5}
      - {series: 'zerofs_serving{volume="v", instance="b"}', values: 0x5}
      - {series: 'zerofs_ha_role{volume="v", instance="b", role="replica"}', values: 0x5}
    promql_expr_test:
      - {expr: *firing, eval_time: 2m, exp_samples: []}
      - expr: *firing
        eval_time: 3m
        exp_samples: [{labels: '{alertname="ZerofsReplicaBehind", volume="v", instance="r"}', value: 1}]

  - name: only a volume with a limit can be nearly full
    interval: 1m
    input_series:
      - {series: 'zerofs_used_bytes{volume="full", instance="a"}', values: 95x10}
      - {series: 'zerofs_max_bytes{volume="full", instance="a"}', values: 100x10}
      - {series: 'zerofs_used_bytes{volume="roomy", instance="b"}', values: 85x10}
      - {series: 'zerofs_max_bytes{volume="roomy", instance="b"}', values: 100x10}
      - {series: 'zerofs_used_bytes{volume="unlimited", instance="c"}', values: 95x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples: [{labels: '{alertname="ZerofsNearlyFull", volume="full"}', value: 1}]
