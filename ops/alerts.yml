# Prometheus rules for the metrics that claimcheck reports through OpenTelemetry.
# `runbook` names a section of docs/runbook.md.
#
# A counter's series begins with its first event, which increase() cannot see. Rules for rare
# events therefore also match a series that did not exist 15 minutes ago.
groups:
  - name: claimcheck
    rules:
      - alert: ClaimcheckPayloadLost
        expr: |
          sum by (job, outcome) (
            increase(
              claimcheck_payloads_total{outcome=~"PayloadMissing|PayloadExpired|PayloadCorrupt"}[15m]
            ) > 0
            or (claimcheck_payloads_total{outcome=~"PayloadMissing|PayloadExpired|PayloadCorrupt"} > 0
                unless claimcheck_payloads_total offset 15m)
          )
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job }} lost a payload: {{ $labels.outcome }}"
          runbook: missing-blob

      - alert: ClaimcheckStoreUnavailable
        expr: |
          sum by (job) (rate(claimcheck_payloads_total{outcome="StoreUnavailable"}[10m]))
            / sum by (job) (rate(claimcheck_payloads_total[10m])) > 0.05
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Over 5% of the puts and reads of {{ $labels.job }} cannot reach the store"
          runbook: store-outage

      - alert: ClaimcheckMisconfigured
        expr: |
          sum by (job, outcome) (
            increase(claimcheck_payloads_total{outcome="StoreMisconfigured"}[15m]) > 0
            or (claimcheck_payloads_total{outcome="StoreMisconfigured"} > 0
                unless claimcheck_payloads_total offset 15m)
          )
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job }} lacks a bucket, permission or key, or a rule deletes too soon"
          runbook: store-outage

      - alert: ClaimcheckMessagesRejected
        expr: |
          sum by (job, broker) (
            increase(claimcheck_deliveries_total{outcome="rejected"}[15m]) > 0
            or (claimcheck_deliveries_total{outcome="rejected"} > 0
                unless claimcheck_deliveries_total offset 15m)
          )
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} gave up on a message from {{ $labels.broker }}"
          runbook: dead-letter-replay

      - alert: ClaimcheckMessagesReturned
        expr: |
          sum by (job) (rate(claimcheck_deliveries_total{outcome="returned"}[10m]))
            / sum by (job) (rate(claimcheck_deliveries_total[10m])) > 0.25
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} hands over a quarter of its messages back to the queue"
          runbook: dead-letter-replay

      - alert: ClaimcheckSweepFailing
        expr: |
          sum by (job) (
            increase(claimcheck_swept_total{outcome="failed"}[2h]) > 0
            or (claimcheck_swept_total{outcome="failed"} > 0
                unless claimcheck_swept_total offset 15m)
          )
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} could not delete expired blobs"
          runbook: storage-growth

      - alert: ClaimcheckVolumeJumped
        expr: |
          sum by (job) (increase(claimcheck_data_bytes_total{operation="put"}[1h])) > 1e9
          and sum by (job) (rate(claimcheck_data_bytes_total{operation="put"}[1h]))
            > 5 * sum by (job) (rate(claimcheck_data_bytes_total{operation="put"}[1d] offset 1h))
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} sends five times its usual volume, and over 1 GB an hour"
          runbook: storage-growth
