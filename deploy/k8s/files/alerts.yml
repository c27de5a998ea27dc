# Each alert has an entry in docs/runbook.md and tests in tests/deploy/alerts.test.yml.
# Targets carry a `service` label and a `job` that contains "prism". Rules group by namespace and
# never by pod, so replicas give one alert and a restart does not reset it.
groups:
  - name: prism
    rules:
      # The first part remembers a chain for an hour, since a dead ingest exports nothing.
      # The others are an ingest that has never reached any node, or one of its two.
      - alert: PrismSourceStalled
        expr: |
          (
            group by (namespace, chain) (last_over_time(indexer_head_slot[1h] offset 5m))
            unless sum by (namespace, chain) (changes(indexer_head_slot[5m])) > 0
          )
          or group by (namespace) (
            python_info{job=~".*prism.*", service=~".*ingest.*"}
            and python_info offset 5m
            unless on (namespace, instance, service) indexer_head_slot
          )
          or group by (namespace) (
            indexer_unidentified_nodes > 0 and indexer_unidentified_nodes offset 5m > 0
          )
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Ingest has published no new block of {{ or $labels.chain "its chain" }} for 7 minutes
          runbook: docs/runbook.md#prismsourcestalled

      # A writer that is away exports nothing, which PrismServiceDown covers.
      - alert: PrismUnhealthy
        expr: max by (namespace, chain) (indexer_healthy) == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The status of {{ $labels.chain }} has listed a problem for 2 minutes
          runbook: docs/runbook.md#prismunhealthy

      - alert: PrismProviderDown
        expr: max by (namespace, chain, provider) (indexer_provider_up) == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.provider }} of {{ $labels.chain }} has been unfit for 10 minutes'
          runbook: docs/runbook.md#prismproviderdown

      # A refractor reports its own partitions, and a writer the whole topic.
      # A raw message holds up to hundreds of transactions.
      - alert: PrismConsumerLag
        expr: |
          sum by (namespace, topic) (indexer_consumer_lag{topic=~".*raw"}) > 1000
          or
          max by (namespace, topic) (indexer_consumer_lag{topic!~".*raw"}) > 100000
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: '{{ $value | printf "%.0f" }} messages of {{ $labels.topic }} are waiting'
          runbook: docs/runbook.md#prismconsumerlag

      - alert: PrismChainHeld
        expr: max by (namespace) (last_over_time(indexer_held_chains[2m])) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: A refractor has stopped decoding a chain that gave too many dead letters
          runbook: docs/runbook.md#prismchainheld

      # A rollout does this for a moment.
      - alert: PrismRulesDiffer
        expr: max by (namespace) (indexer_rules_differ) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The watch list or thresholds in force are not those of a running refractor
          runbook: docs/runbook.md#prismrulesdiffer

      - alert: PrismOpenGap
        expr: max by (namespace, chain) (last_over_time(indexer_open_gaps[2m])) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Blocks of {{ $labels.chain }} have been missing for 15 minutes
          runbook: docs/runbook.md#prismopengap

      - alert: PrismDeadLetters
        expr: max by (namespace, chain) (last_over_time(indexer_open_dead_letters[2m])) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'Dead letters of {{ $labels.chain }} are open: {{ $value | printf "%.0f" }}'
          runbook: docs/runbook.md#prismdeadletters

      # A watermark that rests at ingest's head is idle, not stuck.
      - alert: PrismWatermarkStuck
        expr: |
          (
            max by (namespace, chain) (last_over_time(indexer_complete_through_slot[1h]))
            < max by (namespace, chain) (last_over_time(indexer_head_slot[1h] offset 5m))
          )
          unless sum by (namespace, chain) (changes(indexer_complete_through_slot[5m])) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The watermark of {{ $labels.chain }} has stayed at {{ $value | printf "%.0f" }} for 10 minutes
          runbook: docs/runbook.md#prismwatermarkstuck

      # A request reads as running while it is tried again, hence the window.
      - alert: PrismHistoryFailing
        expr: group by (namespace) (max_over_time(indexer_history_requests{state="retrying"}[5m]) > 0)
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: A request for a wallet's history has kept failing for 30 minutes
          runbook: docs/runbook.md#prismhistoryfailing

      # The writer measures this, so it also rises while no reconciler runs.
      - alert: PrismReconcilerBehind
        expr: max by (namespace, chain) (indexer_unchecked_seconds) > 300
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: A balance of {{ $labels.chain }} that moved in a final block has been unchecked for 7 minutes
          runbook: docs/runbook.md#prismreconcilerbehind

      # In these two, the second part is a process that counted one before its first scrape.
      - alert: PrismUnexplainedEntry
        expr: |
          group by (namespace, chain) (
            increase(indexer_unexplained_entries_total[1h]) > 0
            or indexer_unexplained_entries_total > 0
            unless last_over_time(indexer_unexplained_entries_total[1h] offset 1h)
          )
        labels:
          severity: warning
        annotations:
          summary: A watched wallet's balance on {{ $labels.chain }} has moved, and no transaction shows why
          runbook: docs/runbook.md#prismunexplainedentry

      - alert: PrismBlockRepaired
        expr: |
          group by (namespace, chain) (
            increase(indexer_blocks_repaired_total[1h]) > 0
            or indexer_blocks_repaired_total > 0
            unless last_over_time(indexer_blocks_repaired_total[1h] offset 1h)
          )
        labels:
          severity: warning
        annotations:
          summary: A provider of {{ $labels.chain }} left a watched wallet's transaction out of a block
          runbook: docs/runbook.md#prismblockrepaired

      - alert: PrismNotifierBehind
        expr: max by (namespace) (indexer_notifier_behind_seconds) > 60
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: Blocks have waited over 5 minutes for their events
          runbook: docs/runbook.md#prismnotifierbehind

      - alert: PrismWebhookFailing
        expr: max by (namespace) (indexer_webhook_oldest_seconds unless indexer_webhook_disabled == 1) > 900
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: A webhook has an event that has been undelivered for 15 minutes
          runbook: docs/runbook.md#prismwebhookfailing

      - alert: PrismDecoderTroubled
        expr: max by (namespace) (indexer_decoders_troubled) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A decoder has listed a problem for 10 minutes
          runbook: docs/runbook.md#prismdecodertroubled

      - alert: PrismWebhookParked
        expr: max by (namespace) (indexer_webhook_parked) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: A webhook has deliveries that are no longer being tried
          runbook: docs/runbook.md#prismwebhookparked

      - alert: PrismWebhookDisabled
        expr: max by (namespace) (indexer_webhook_disabled) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: A webhook answered 410 Gone, and is sent nothing
          runbook: docs/runbook.md#prismwebhookdisabled

      - alert: PrismInvoicesStuck
        expr: max by (namespace) (indexer_invoices_stuck) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: An invoice is neither paid nor expired an hour after its deadline
          runbook: docs/runbook.md#prisminvoicesstuck

      - alert: PrismPoolEmpty
        expr: max by (namespace) (indexer_pools_empty) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: A pool has no deposit address left, so its owner's new EVM invoices are refused
          runbook: docs/runbook.md#prismpoolempty

      - alert: PrismPoolLow
        expr: max by (namespace) (indexer_pools_low) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: A pool of deposit addresses is running out
          runbook: docs/runbook.md#prismpoollow

      # Averages, since a crash loop answers now and then. In order: a replica that is down,
      # a child of `prism up` that is down, and a service whose last replica has gone.
      - alert: PrismServiceDown
        expr: |
          group by (namespace, service) (avg_over_time(up{job=~".*prism.*"}[5m]) < 0.5 and up)
          or group by (namespace, service) (avg_over_time(indexer_service_up[5m]) < 0.5)
          or (
            group by (namespace, service) (last_over_time(up{job=~".*prism.*"}[1h]))
            unless group by (namespace, service) (up{job=~".*prism.*"})
          )
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: Prism's {{ $labels.service }}, or a replica of it, is down
          runbook: docs/runbook.md#prismservicedown
