# Prometheus rules for what an operator must act on. They take the scrape job to be called ctpsrl.
# Rules about an agent aggregate over replicas before they compare, because a deploy replaces those.
groups:
  - name: ctpsrl
    rules:
      - alert: CtpsrlReplicaDown
        expr: up{job="ctpsrl"} == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Restart it, and read its log."
      - alert: CtpsrlNoReplicas
        expr: absent(up{job="ctpsrl"})
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "Prometheus finds no replica to scrape. Check the deployment and service discovery."
      - alert: CtpsrlDatabaseAway
        expr: ctpsrl_database_up == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} cannot reach the database. Callers get 503."
      - alert: CtpsrlFailing
        expr: >
          sum(rate(ctpsrl_request_seconds_count{status=~"5.."}[5m]))
          / sum(rate(ctpsrl_request_seconds_count[5m])) > 0.02
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Over 2% of requests fail. The log's `code` says why."
      - alert: CtpsrlDecisionsSlow
        expr: >
          histogram_quantile(0.99, sum by (le) (
          rate(ctpsrl_request_seconds_bucket{method="POST", route=~"/v1/.*/decisions(/batch)?|/ofrep/.*:.*"}[5m])
          )) > 0.25
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "1% of decisions take over 250 ms. Add a replica, or set `max_staleness`."
      - alert: CtpsrlClientsFallBack
        expr: sum(rate(ctpsrl_fallbacks_total[5m])) / sum(rate(ctpsrl_decisions_total[5m])) > 0.02
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "Over 2% of decisions come too late for their client. Add a replica, or raise `fallback_after`."
      - alert: CtpsrlAgentHalted
        expr: max by (problem, agent, metric) (ctpsrl_halted) > 0
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.problem }}/{{ $labels.agent }} {{ if $labels.metric }}exceeded its guardrail on {{ $labels.metric }}{{ else }}did worse than its baseline{{ end }}, and has stopped. See its lift."
      - alert: CtpsrlGuardrailExceeded
        expr: >
          max by (problem, agent, metric) (ctpsrl_guardrail_exceeded) > 0
          unless on (problem, agent) ctpsrl_halted > 0
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.problem }}/{{ $labels.agent }} has exceeded its guardrail on {{ $labels.metric }}, and is not halted. See its lift."
      - alert: CtpsrlRewardsChanged
        expr: >
          max by (problem, agent) (ctpsrl_changes)
          - min by (problem, agent) (min_over_time(ctpsrl_changes[1h])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "The rewards of {{ $labels.problem }}/{{ $labels.agent }} have changed. Check how they are reported."
      - alert: CtpsrlLogsRefuted
        expr: >
          max by (problem, agent) (ctpsrl_releases)
          - min by (problem, agent) (min_over_time(ctpsrl_releases[1h])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "Outcomes of {{ $labels.problem }}/{{ $labels.agent }} refute its logs. Withdraw the stale ones."
      - alert: CtpsrlRewardsOutOfRange
        expr: >
          max by (problem, agent) (ctpsrl_out_of_range)
          - min by (problem, agent) (min_over_time(ctpsrl_out_of_range[1h])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.problem }}/{{ $labels.agent }} refuses rewards. Widen the range, or set `clip_rewards`."
      - alert: CtpsrlOutcomesLate
        expr: >
          max by (problem, agent) (ctpsrl_late)
          - min by (problem, agent) (min_over_time(ctpsrl_late[1h])) > 100
        labels: {severity: ticket}
        annotations:
          summary: "Outcomes of {{ $labels.problem }}/{{ $labels.agent }} miss their deadline. Lengthen `reward_window`."
      - alert: CtpsrlOutcomesMissing
        expr: >
          max by (problem, agent) (ctpsrl_pending)
          - min by (problem, agent) (min_over_time(ctpsrl_pending[1h])) > 100
          unless max by (problem, agent) (ctpsrl_settled)
          - min by (problem, agent) (min_over_time(ctpsrl_settled[1h])) > 0
        for: 6h
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.problem }}/{{ $labels.agent }} decides and gets no outcomes. Check what reports them."
