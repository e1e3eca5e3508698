# Prometheus recording rules for vpapi-agent: each VM's rates, and their sums by project.
groups:
  - name: vpapi-usage
    rules:
      - record: vpapi:vm_cpus:rate5m
        expr: rate(vpapi_vm_run_seconds_total[5m])
      - record: vpapi:vm_steal:rate5m
        expr: rate(vpapi_vm_steal_seconds_total[5m])
      - record: vpapi:vm_instructions:rate5m
        expr: sum without (event, mode) (rate(vpapi_vm_events_total{event="PAPI_TOT_INS", mode!="host"}[5m]))
      - record: vpapi:vm_ipc:ratio5m
        expr: >
          vpapi:vm_instructions:rate5m
          / (sum without (event, mode) (rate(vpapi_vm_events_total{event="PAPI_TOT_CYC", mode!="host"}[5m])) > 0)
      - record: vpapi:vm_disk_latency_seconds:mean5m
        expr: rate(vpapi_vm_disk_seconds_total[5m]) / (rate(vpapi_vm_disk_operations_total[5m]) > 0)
      - record: vpapi:vm_watts:rate5m
        expr: rate(vpapi_vm_energy_joules_total[5m])
      - record: vpapi:project_cpus:rate5m
        expr: sum by (project, vm_namespace) (vpapi:vm_cpus:rate5m * on (instance, vm_id) group_left (project, vm_namespace) vpapi_vm_info)
      - record: vpapi:project_steal:rate5m
        expr: sum by (project, vm_namespace) (vpapi:vm_steal:rate5m * on (instance, vm_id) group_left (project, vm_namespace) vpapi_vm_info)
      - record: vpapi:project_watts:rate5m
        expr: sum by (project, vm_namespace) (vpapi:vm_watts:rate5m * on (instance, vm_id) group_left (project, vm_namespace) vpapi_vm_info)
