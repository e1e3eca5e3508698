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
      # No CPU is to be had, and the VMs lose a tenth as many as there are. No single VM is to blame.
      - record: vpapi:host_overcommitment:ratio5m
        expr: >
          sum without (vm, vm_id) (vpapi:vm_contention:rate5m) / vpapi_host_cpus > 0.1
          and rate(vpapi_host_idle_seconds_total[5m]) / vpapi_host_cpus < 0.1
      - alert: HostOvercommitted
        expr: vpapi:host_overcommitment:ratio5m
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The VMs on {{ $labels.instance }} want {{ $value | humanizePercentage }} more CPUs than it has"
          action: "Run `vpapi why` on the host, and move the VM that it names to another host."
      - alert: VmStarvedOfCpu
        expr: >
          vpapi:vm_contention:rate5m / vpapi_vm_vcpus > 0.1
          unless vpapi:vm_own_contention:rate5m > vpapi:vm_contention:rate5m
          unless on (job, instance) vpapi:host_overcommitment:ratio5m
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.vm }} waits for a host CPU {{ $value | humanizePercentage }} of the time"
          action: "Run `vpapi why VM`, which names the neighbour or the process, and gives the command."
      - alert: VcpuStarvedOfCpu
        expr: >
          rate(vpapi_vcpu_steal_seconds_total[5m]) > 0.3
          and ignoring (vcpu) (vpapi:vm_contention:rate5m > 0.2 and vpapi:vm_contention:rate5m / vpapi_vm_vcpus <= 0.1)
          unless on (job, instance) vpapi:host_overcommitment:ratio5m
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "vCPU {{ $labels.vcpu }} of {{ $labels.vm }} waits for a host CPU {{ $value | humanizePercentage }} of the time"
          action: "Run `vpapi why VM`. Something shares the host CPU that this vCPU is pinned to."
      # It takes at least twice as much from other VMs as they take from it.
      - alert: VmNoisyNeighbour
        expr: >
          rate(vpapi_vm_steal_caused_seconds_total[5m]) > 0.1
          > 2 * sum without (cause) (rate(vpapi_vm_steal_by_cause_seconds_total{cause="other_vms"}[5m])) / vpapi_vm_vcpus
          unless on (job, instance) vpapi:host_overcommitment:ratio5m
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.vm }} keeps other VMs waiting for a host CPU"
          action: "Run `vpapi why` on the host, and pin, cap or move this VM as it says."
      - alert: VmHasTooFewHostCpus
        expr: vpapi:vm_own_contention:rate5m / vpapi_vm_vcpus > 0.1
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "The threads of {{ $labels.vm }} wait for each other on the host"
          action: "Give the VM a host CPU for each vCPU. `vpapi why VM` names free ones."
      - alert: VmThrottled
        expr: rate(vpapi_vm_throttled_seconds_total[5m]) / vpapi_vm_vcpus > 0.1
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "A CPU quota holds {{ $labels.vm }} back"
          action: "Raise the quota if the VM should have more. `vpapi why VM` names its file."
      - alert: VmExitStorm
        expr: rate(vpapi_vm_exits_total[5m]) / vpapi_vm_vcpus > 100000
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "Each vCPU of {{ $labels.vm }} exits {{ $value | humanize }} times a second"
          action: "Run `vpapi why VM`, which times the exits by reason."
      - alert: VmFrozen
        expr: vpapi_vm_frozen == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The VMM of {{ $labels.vm }} is stopped"
          action: "Send SIGCONT to the VMM, or detach the debugger."
  - name: vpapi-agent
    rules:
      - alert: VpapiAgentDown
        expr: up{job="vpapi"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.instance }} does not answer"
          action: "Look at `journalctl -u vpapi-agent`. Counts of events are lost until it runs again."
      - alert: VpapiIgnoresVms
        expr: vpapi_ignored_vms > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} VMs on {{ $labels.instance }} are not metered; vpapi-agent check says why"
          action: "Run `vpapi-agent check`, and add the user that it names to `discovery.users`."
      - alert: VpapiCannotSeeProcesses
        expr: vpapi_agent_hidden_processes > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "The agent on {{ $labels.instance }} may not look at {{ $value }} processes, which may be VMs"
          action: "Run `vpapi-agent check`. The agent lacks a capability, or a security module stops it."
      # Many hosts have no meter of energy, and no view of some devices. Those are left out.
      - alert: VpapiFigureNotVisible
        expr: count by (job, instance, figure) (vpapi_vm_not_visible{figure=~"time|blame|event|memory"})
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} cannot see the figure {{ $labels.figure }} of its VMs; vpapi vms says why"
          action: "Run `vpapi vms`, which gives the cause."
      - alert: VpapiReloadFailed
        expr: vpapi_agent_reload_failed == 1
        labels: {severity: warning}
        annotations:
          summary: "The agent on {{ $labels.instance }} refused its new configuration, and keeps the old"
          action: "Run `vpapi-agent check`, mend the line that it names, and reload."
      - alert: VpapiLosesSamples
        expr: rate(vpapi_agent_timeline_lost_total[5m]) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Guests' counts on {{ $labels.instance }} have wider bounds than they could"
          action: "Give the agent a CPU that no VM uses, or raise `CPUQuota` in its unit."
      - alert: VpapiMeteringScaled
        expr: rate(vpapi_vm_event_running_seconds_total[15m]) / rate(vpapi_vm_event_enabled_seconds_total[15m]) < 0.1
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.event }} of {{ $labels.vm }} is estimated from under a tenth of the time"
          action: "List fewer `metering.events`, or find who pins counters. A guest's vPMU comes first."
      - alert: VpapiShortOfDescriptors
        expr: vpapi_agent_open_descriptors / vpapi_agent_max_descriptors > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Raise LimitNOFILE for the agent on {{ $labels.instance }}"
          action: "Raise `LimitNOFILE` with `systemctl edit vpapi-agent`, or meter fewer events."
