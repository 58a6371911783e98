groups:
  - name: weft-nodes
    rules:
      - alert: WeftAgentDown
        expr: up == 0 and on (job, instance) max_over_time(weft_build_info[1d])
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The agent on {{ $labels.instance }} does not answer, so pods cannot start there.
          description: Read the log of that node's weft-agent pod.
      - alert: WeftCheckFailing
        expr: weft_agent_check_ok == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Check "{{ $labels.check }}" fails on {{ $labels.instance }}.
          description: Run "weft doctor" on that node.
      - alert: WeftPodSetupFailing
        expr: sum by (instance) (rate(weft_cni_request_duration_seconds_count{verb="ADD", result="error"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pods on {{ $labels.instance }} fail to get their network.
          description: Run "weft pods" and "weft doctor" on that node.
      - alert: WeftFlowMapFull
        expr: rate(weft_fastpath_flows_refused_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: New flows on {{ $labels.instance }} stay on the slow path.
          description: Raise the chart's fastPathFlows.
      - alert: WeftServiceMapFull
        expr: rate(weft_service_map_refused_total[5m]) > 0
        labels: {severity: critical}
        annotations:
          summary: The Services' map {{ $labels.map }} on {{ $labels.instance }} refuses new entries.
          description: Raise the chart's serviceConnections for the map of connections, or serviceBackends for another.
      - alert: WeftServicesStale
        expr: weft_services_failing > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Changes to {{ $value }} Services have not reached {{ $labels.instance }}.
          description: Run "weft status" on that node.
  - name: weft-leader
    rules:
      - alert: WeftNoLeader
        expr: count(weft_build_info) unless sum(weft_leader) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No agent leads, so pods get no addresses and changes have no effect.
          description: Check the API server, and run "weft status" on a node.
      - alert: WeftLeaderFailing
        expr: rate(weft_leader_pass_errors_total[2m]) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The leader on {{ $labels.instance }} cannot apply changes.
          description: Run "weft doctor" on that node.
      - alert: WeftWritesRefused
        expr: rate(weft_leader_writes_refused_total[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The API server refuses writes of the leader on {{ $labels.instance }}, so some pods may get no address.
          description: The leader's log and the Events AddressRefused and WriteRefused name the admission policy, webhook or role.
      - alert: WeftAddressesRefused
        expr: weft_addresses_refused > 0 and weft_leader == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The leader refuses {{ $value }} requests for an address.
          description: The pods' Events say why. A Subnet may be full.
  - name: weft-egress
    rules:
      - alert: WeftEgressGatewayDown
        expr: sum by (namespace, gateway) (weft_egress_addresses_held) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No replica of gateway {{ $labels.namespace }}/{{ $labels.gateway }} holds an address, so its traffic is dropped.
          description: Run "weft egress".
      - alert: WeftEgressReplicaDown
        expr: weft_egress_replica_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The replica of gateway {{ $labels.namespace }}/{{ $labels.gateway }} on {{ $labels.instance }} cannot forward.
          description: Run "weft doctor" on that node.
      - alert: WeftEgressFlapping
        expr: sum by (namespace, gateway) (increase(weft_egress_takeovers_total[15m])) > 3
        labels: {severity: warning}
        annotations:
          summary: The addresses of gateway {{ $labels.namespace }}/{{ $labels.gateway }} keep moving.
          description: Look for loss between its nodes, or set bfd.enabled with longer intervals.
      - alert: WeftEgressCopiesBehind
        expr: weft_egress_copies_behind == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A failover of gateway {{ $labels.namespace }}/{{ $labels.gateway }} to {{ $labels.instance }} would lose connections.
          description: See that agent's log, and whether net.netfilter.nf_conntrack_max has room for all of the gateway's connections.
      - alert: WeftEgressPortsLow
        expr: weft_egress_nat_port_use_ratio > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.address }} of gateway {{ $labels.namespace }}/{{ $labels.gateway }} is running out of source ports to one server."
          description: Run "weft egress" on {{ $labels.instance }}. Add replicas, or have the clients reuse connections.
      - alert: WeftBFDSessionDown
        expr: weft_bfd_session_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: BFD between {{ $labels.instance }} and {{ $labels.peer }} is down.
          description: Run "weft bfd" on that node.
      - alert: WeftBGPSessionDown
        expr: weft_bgp_session_up == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: BGP between {{ $labels.instance }} and {{ $labels.neighbour }} is down.
          description: Run "weft bgp" on that node.
  - name: weft-proxy
    rules:
      - alert: WeftRouteErrors
        expr: sum by (route) (rate(weft_proxy_requests_total{code="5xx"}[5m])) / sum by (route) (rate(weft_proxy_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of the requests to {{ $labels.route }} get a server error.
          description: Run "weft http explain" with one of its URLs.
      - alert: WeftCounterStoreFailing
        expr: weft_proxy_counter_store_failing == 1 or rate(weft_proxy_counter_store_failures_total[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The proxy on {{ $labels.instance }} cannot count global rate limits in their store.
          description: Read the proxy's log, and look at the pod weft-counters or at your own store.
      - alert: WeftProxyShedding
        expr: increase(weft_proxy_shed_total{state="busy"}[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The proxy on {{ $labels.instance }} has ended requests of namespace {{ $labels.namespace }} for lack of memory.
          description: Look for the failure "shed" in the access log. If the load is wanted, raise proxy.resources.limits.memory.
      - alert: WeftProxyLogsDropped
        expr: increase(weft_proxy_log_lines_dropped_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The proxy on {{ $labels.instance }} has dropped lines of its {{ $labels.log }} log.
          description: Whatever reads that log is too slow, or has gone.
      - alert: WeftProxyReloadRefused
        expr: weft_proxy_reload_refused == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The proxy on {{ $labels.instance }} has refused a change to its files, and serves an earlier version.
          description: Run "weft check -f" on them.
