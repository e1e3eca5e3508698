# For `promtool test rules`: a starved VM is reported, and a large one with the same steal is not.
rule_files: [../../deploy/alerts.yml]
tests:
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
            exp_annotations: {summary: small waits for a host CPU 25% of the time}
