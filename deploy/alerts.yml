# Prometheus rules for vpapi-agent. They expect its scrape job to be called "vpapi".
groups:
  - name: vpapi-vms
    rules:
      # The CPUs that a VM loses to others. Without [blame], all its steal less its quota's part.
      - record: vpapi:vm_contention:rate5m
        expr: >
          sum without (cause) (rate(vpapi_vm_steal_by_cause_seconds_total{cause=~"other_vms|host|agent"}[5m]))
          or rate(vpapi_vm_steal_seconds_total[5m]) - rate(vpapi_vm_throttled_seconds_total[5m])
          or rate(vpapi_vm_steal_seconds_total[5m])
      - record: vpapi:vm_own_contention:rate5m
        expr: sum without (cause) (rate(vpapi_vm_steal_by_cause_seconds_total{cause="own_threads"}[5m]))
      - alert: VmStarvedOfCpu
        expr: >
          vpapi:vm_contention:rate5m / vpapi_vm_vcpus > 0.1
          unless vpapi:vm_own_contention:rate5m > vpapi:vm_contention:rate5m
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.vm }} waits for a host CPU {{ $value | humanizePercentage }} of the time"
      - alert: VcpuStarvedOfCpu
        expr: >
          rate(vpapi_vcpu_steal_seconds_total[5m]) > 0.3
          and ignoring (vcpu) (vpapi:vm_contention:rate5m > 0.2 and vpapi:vm_contention:rate5m / vpapi_vm_vcpus <= 0.1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "vCPU {{ $labels.vcpu }} of {{ $labels.vm }} waits for a host CPU {{ $value | humanizePercentage }} of the time"
      # It takes at least twice as much from other VMs as they take from it.
      - alert: VmNoisyNeighbour
        expr: >
          rate(vpapi_vm_steal_caused_seconds_total[5m]) > 0.1
          > 2 * sum without (cause) (rate(vpapi_vm_steal_by_cause_seconds_total{cause="other_vms"}[5m])) / vpapi_vm_vcpus
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.vm }} keeps other VMs waiting for a host CPU"
      - alert: VmHasTooFewHostCpus
        expr: vpapi:vm_own_contention:rate5m / vpapi_vm_vcpus > 0.1
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "The threads of {{ $labels.vm }} wait for each other on the host"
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
      - alert: VpapiIgnoresVms
        expr: vpapi_ignored_vms > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} VMs on {{ $labels.instance }} are not metered; vpapi-agent check says why"
      - alert: VpapiCannotSeeProcesses
        expr: vpapi_agent_hidden_processes > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "The agent on {{ $labels.instance }} may not look at {{ $value }} processes, which may be VMs"
      # Many hosts have no meter of energy, and no view of some devices. Those are left out.
      - alert: VpapiFigureNotVisible
        expr: count by (job, instance, figure) (vpapi_vm_not_visible{figure=~"time|blame|event|memory"})
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} cannot see the figure {{ $labels.figure }} of its VMs; vpapi vms says why"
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
