{{/* The agent pod's second container. It is apart so that HTTP load cannot starve BFD or the CNI. */}}
{{- define "weft.proxyContainer" -}}
- name: proxy
  {{- include "weft.image" . | nindent 2 }}
  command: [weft, proxy]
  args:
    - --node-name=$(NODE_NAME)
    - --namespace={{ .Release.Namespace }}
    - --pod-cidr={{ .Values.network.podCIDR }}
    - --join-cidr={{ .Values.network.joinCIDR }}
    - --service-cidr={{ .Values.network.serviceCIDR }}
    {{- with .Values.network.reservedCIDR }}
    - --reserved-cidr={{ . }}
    {{- end }}
    {{- range .Values.proxy.controllerNames }}
    - --controller-name={{ . }}
    {{- end }}
    {{- range .Values.proxy.trustedProxies }}
    - --trusted-proxies={{ . }}
    {{- end }}
    {{- with .Values.secrets.namespaces }}
    - --secret-namespaces={{ join "," . }}
    {{- end }}
    - --external-balancer={{ empty .Values.loadBalancer.ranges }}
    - --services={{ .Values.services }}
    - --external-mesh={{ .Values.proxy.externalMesh }}
    - --closed-ports={{ include "weft.closedPorts" . }}
    - --access-log={{ .Values.proxy.accessLog }}
    - --metrics-address={{ include "weft.proxyMetrics" . }}
    - --drain-timeout={{ .Values.proxy.drainSeconds }}s
    - --ready-file=/run/proxy/ready
    - --alive-file=/run/proxy/alive
    - --log-level={{ .Values.agent.logLevel }}
    {{- include "weft.policyArgs" . | trim | nindent 4 }}
  env:
    {{- include "weft.nodeNameEnv" . | nindent 4 }}
    {{- include "weft.apiServerEnv" . | nindent 4 }}
  securityContext:
    readOnlyRootFilesystem: true
    # SYS_ADMIN is for entering the node's network namespace in a VPC.
    capabilities: {drop: [ALL], add: [NET_BIND_SERVICE, SYS_ADMIN]}
    {{- include "weft.hostFolders" . | nindent 4 }}
  resources: {{ toJson .Values.proxy.resources }}
  terminationMessagePolicy: FallbackToLogsOnError
  # A proxy that has become ready stays so until it ends.
  startupProbe:
    exec: {command: [test, -e, /run/proxy/ready]}
    periodSeconds: 3
    timeoutSeconds: 20
    failureThreshold: 1200
  # The proxy makes the file anew each second. One that hangs would not heed SIGTERM.
  livenessProbe:
    exec: {command: [rm, /run/proxy/alive]}
    periodSeconds: 15
    timeoutSeconds: 20
    failureThreshold: 2
    terminationGracePeriodSeconds: 1
  volumeMounts:
    - {name: run, mountPath: /run/weft}
    - {name: netns, mountPath: /run/netns, mountPropagation: HostToContainer, readOnly: true}
    - {name: proxy, mountPath: /run/proxy}
    {{- if include "weft.counterSecret" . }}
    - {name: counters, mountPath: /etc/weft/counters, readOnly: true}
    {{- end }}
{{- end }}

{{/* Where the proxy serves its metrics, if it does. The chart's own alerts need them. */}}
{{- define "weft.proxyMetrics" -}}
{{- .Values.proxy.metricsAddress | default (and .Values.proxy.enabled .Values.monitoring.prometheusOperator | ternary ":10671" "") }}
{{- end }}

{{/* The ports at which Weft's servers trust a node: the metrics', and those of OVN's databases with their Raft ports. */}}
{{- define "weft.closedPorts" -}}
{{- $ports := list }}
{{- range list (.Values.agent.healthAddress | default ":10670") (include "weft.proxyMetrics" .) }}
{{- $ports = append $ports (regexFind "[0-9]+$" .) }}
{{- end }}
{{- range $database := list "northbound" "southbound" }}
{{- range splitList "," (include "weft.remotes" (list $ $database)) }}
{{- with regexFind ":[0-9]+$" (trim .) | trimPrefix ":" }}
{{- $ports = concat $ports (list . (add (atoi .) 2 | toString)) }}
{{- end }}
{{- end }}
{{- end }}
{{- $ports | compact | uniq | join "," }}
{{- end }}
