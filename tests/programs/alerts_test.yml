# For `promtool test rules`.
rule_files: [../../deploy/alerts.yml]
tests:
  # A starved VM is reported, and a large one with the same steal is not.
  - interval: 1m
    input_series:
      - {series: 'vpapi_vm_steal_seconds_total{vm="small"}', values: 0+30x20}
      - {series: 'vpapi_vm_vcpus{vm="small"}', values: 2+0x20}
      - {series: 'vpapi_vm_steal_seconds_total{vm="large"}', values: 0+30x20}
      - {series: 'vpapi_vm_vcpus{vm="large"}', values: 16+0x20}
    alert_rule_test:
      - eval_time: 20m
        alertname: VmStarvedOfCpu
        exp_alerts:
          - exp_labels: {vm: small, severity: warning}
            exp_annotations:
              summary: small waits for a host CPU 25% of the time
              action: Run `vpapi why VM`, which names the neighbour or the process, and gives the command.
  # Steal that a VM's own quota causes is no contention. One starved vCPU among many is.
  - interval: 1m
    input_series:
      - {series: 'vpapi_vm_steal_seconds_total{vm="capped"}', values: 0+30x20}
      - {series: 'vpapi_vm_throttled_seconds_total{vm="capped"}', values: 0+30x20}
      - {series: 'vpapi_vm_vcpus{vm="capped"}', values: 1+0x20}
      - {series: 'vpapi_vm_steal_seconds_total{vm="large"}', values: 0+30x20}
      - {series: 'vpapi_vcpu_steal_seconds_total{vm="large", vcpu="5"}', values: 0+30x20}
      - {series: 'vpapi_vm_vcpus{vm="large"}', values: 16+0x20}
      - {series: 'vpapi_ignored_vms{cause="user"}', values: 1+0x40}
      - {series: 'vpapi_vm_not_visible{vm="large", figure="event"}', values: 1+0x40}
      - {series: 'vpapi_vm_not_visible{vm="large", figure="energy"}', values: 1+0x40}
    promql_expr_test:
      - eval_time: 20m
        expr: count by (alertname, vm) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="VmThrottled", vm="capped"}', value: 1}
          - {labels: '{alertname="VcpuStarvedOfCpu", vm="large"}', value: 1}
          - {labels: '{alertname="VpapiIgnoresVms"}', value: 1}
      - eval_time: 40m
        expr: count by (figure) (ALERTS{alertstate="firing", alertname="VpapiFigureNotVisible"})
        exp_samples:
          - {labels: '{figure="event"}', value: 1}
  # A full host raises one alert. Another host's starved VM still raises its own.
  - interval: 1m
    input_series:
      - {series: 'vpapi_vm_steal_seconds_total{instance="full", vm="a"}', values: 0+60x20}
      - {series: 'vpapi_vm_steal_seconds_total{instance="full", vm="b"}', values: 0+60x20}
      - {series: 'vpapi_vm_steal_seconds_total{instance="other", vm="c"}', values: 0+60x20}
      - {series: 'vpapi_vm_vcpus{instance="full", vm="a"}', values: 2+0x20}
      - {series: 'vpapi_vm_vcpus{instance="full", vm="b"}', values: 2+0x20}
      - {series: 'vpapi_vm_vcpus{instance="other", vm="c"}', values: 2+0x20}
      - {series: 'vpapi_host_cpus{instance="full"}', values: 2+0x20}
      - {series: 'vpapi_host_cpus{instance="other"}', values: 2+0x20}
      - {series: 'vpapi_host_idle_seconds_total{instance="full"}', values: 0+0x20}
      - {series: 'vpapi_host_idle_seconds_total{instance="other"}', values: 0+60x20}
    promql_expr_test:
      - eval_time: 20m
        expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="HostOvercommitted", instance="full"}', value: 1}
          - {labels: '{alertname="VmStarvedOfCpu", instance="other"}', value: 1}
