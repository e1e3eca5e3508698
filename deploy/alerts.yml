# Prometheus rules for vpapi-agent. They expect its scrape job to be called "vpapi".
groups:
  - name: vpapi-vms
    rules:
      - alert: VmStarvedOfCpu
        expr: rate(vpapi_vm_steal_seconds_total[5m]) / vpapi_vm_vcpus > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.vm }} waits for a host CPU {{ $value | humanizePercentage }} of the time"
      - alert: VmThrottled
        expr: rate(vpapi_vm_throttled_seconds_total[5m]) / vpapi_vm_vcpus > 0.1
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "A CPU quota holds {{ $labels.vm }} back"
      - alert: VmExitStorm
        expr: rate(vpapi_vm_exits_total[5m]) / vpapi_vm_vcpus > 100000
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "Each vCPU of {{ $labels.vm }} exits {{ $value | humanize }} times a second"
      - alert: VmFrozen
        expr: vpapi_vm_frozen == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The VMM of {{ $labels.vm }} is stopped"
  - name: vpapi-agent
    rules:
      - alert: VpapiAgentDown
        expr: up{job="vpapi"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.instance }} does not answer"
      - alert: VpapiReloadFailed
        expr: vpapi_agent_reload_failed == 1
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.instance }} refused its new configuration, and keeps the old"
      - alert: VpapiLosesSamples
        expr: rate(vpapi_agent_timeline_lost_total[5m]) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Guests' counts on {{ $labels.instance }} have wider bounds than they could"
      - alert: VpapiMeteringScaled
        expr: rate(vpapi_vm_event_running_seconds_total[15m]) / rate(vpapi_vm_event_enabled_seconds_total[15m]) < 0.1
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.event }} of {{ $labels.vm }} is estimated from under a tenth of the time"
      - alert: VpapiShortOfDescriptors
        expr: vpapi_agent_open_descriptors / vpapi_agent_max_descriptors > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Raise LimitNOFILE for the agent on {{ $labels.instance }}"
