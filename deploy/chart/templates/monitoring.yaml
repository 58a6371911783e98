{{- define "weft.monitoringMetadata" -}}
namespace: {{ .Release.Namespace }}
labels:
  {{- include "weft.labels" . | nindent 2 }}
  {{- with .Values.monitoring.labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: weft-dashboard
  {{- include "weft.monitoringMetadata" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  weft.json: {{ .Files.Get "files/dashboard.json" | toJson }}
{{- end }}

{{- if .Values.monitoring.prometheusOperator }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: weft
  {{- include "weft.monitoringMetadata" . | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: weft
  {{- include "weft.monitoringMetadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: weft-agent
  # The pods declare no ports, so each container is one target, whose port is set here.
  podMetricsEndpoints:
    {{- range $container, $address := dict "agent" (.Values.agent.healthAddress | default ":10670") "proxy" (include "weft.proxyMetrics" .) }}
    {{- if $address }}
    {{- $port := splitList ":" $address | last }}
    # Egress metrics have a namespace label of their own.
    - honorLabels: true
      relabelings:
        - {action: keep, sourceLabels: [__meta_kubernetes_pod_container_name], regex: {{ $container }}}
        - {sourceLabels: [__meta_kubernetes_pod_ip], regex: "([^:]+)", targetLabel: __address__, replacement: "${1}:{{ $port }}"}
        - {sourceLabels: [__meta_kubernetes_pod_ip], regex: "(.*:.*)", targetLabel: __address__, replacement: "[${1}]:{{ $port }}"}
        - {sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
        - {targetLabel: job, replacement: weft-{{ $container }}}
    {{- end }}
    {{- end }}
{{- end }}
