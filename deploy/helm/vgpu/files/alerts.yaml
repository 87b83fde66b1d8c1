groups:
  - name: vgpu
    rules:
      - alert: VgpuNoHost
        expr: absent(vgpu_host_draining{THIS_RELEASE} == 0)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No host takes new sessions. All are down or draining.
      - alert: VgpuHostDown
        expr: up{THIS_RELEASE} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The host {{ $labels.pod }} does not answer. See its log.
      - alert: VgpuHostNearlyFull
        expr: vgpu_host_sessions{THIS_RELEASE} / vgpu_host_sessions_limit > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The host {{ $labels.pod }} is near max_sessions. Raise that, or add a host.
      - alert: VgpuWorkersFailing
        expr: increase(vgpu_host_worker_failures_total{THIS_RELEASE}[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: Workers on {{ $labels.pod }} keep dying. See its log, and check the node's driver.
      - alert: VgpuBadFiles
        expr: vgpu_host_bad_files{THIS_RELEASE} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The host {{ $labels.pod }} can't use a tenant's settings or a certificate. Its log says which.
      - alert: VgpuClientsRefused
        expr: sum by (reason) (rate(vgpu_host_refusals_total{THIS_RELEASE, reason!="draining"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Clients keep being refused ({{ $labels.reason }}). The hosts' logs say who.
      - alert: VgpuCertificateExpiring
        expr: min by (role, name) (vgpu_certificate_expiry_timestamp_seconds{THIS_RELEASE}) - time() < 7 * 86400
        # Less than the half hour for which a host remembers a tenant's, so that one short job is enough.
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.role }} certificate of {{ $labels.name }} expires within a week. Renew it.
