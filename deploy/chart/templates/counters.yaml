{{- $store := .Values.policies.counterStore }}
{{- if and (include "weft.ownStore" .) (not .Values.uninstall) }}
apiVersion: v1
kind: Service
metadata:
  name: weft-counters
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "weft.labels" . | nindent 4 }}
spec:
  selector:
    app.kubernetes.io/name: weft-counters
  ports: [{name: redis, port: 10679}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: weft-counters
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: weft-counters
    {{- include "weft.labels" . | nindent 4 }}
spec:
  replicas: 1
  # Two at once would each count a part of the requests.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      app.kubernetes.io/name: weft-counters
  template:
    metadata:
      labels:
        app.kubernetes.io/name: weft-counters
        {{- include "weft.labels" . | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      priorityClassName: system-cluster-critical
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
        # The counts are lost with the node anyway.
        - {key: node.kubernetes.io/not-ready, effect: NoExecute, tolerationSeconds: 30}
        - {key: node.kubernetes.io/unreachable, effect: NoExecute, tolerationSeconds: 30}
      terminationGracePeriodSeconds: 5
      # The proxies connect from their nodes' addresses in the Subnet join. No pod has one, and nodes relay nobody else's
      # connections to this port. A NetworkPolicy would make the whole Subnet track connections, and every agent watch all Pods.
      initContainers:
        - name: firewall
          {{- include "weft.image" . | nindent 10 }}
          command:
            - nft
            - |
              add table inet weft
              add chain inet weft input { type filter hook input priority 0; policy drop; }
              add chain inet weft output { type filter hook output priority 0; policy drop; }
              add rule inet weft input meta l4proto { icmp, icmpv6 } accept
              add rule inet weft output meta l4proto icmpv6 accept
              {{- range splitList "," .Values.network.joinCIDR }}
              {{- $family := contains ":" . | ternary "ip6" "ip" }}
              add rule inet weft input {{ $family }} saddr {{ . }} tcp dport 10679 accept
              add rule inet weft output {{ $family }} daddr {{ . }} tcp sport 10679 accept
              {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL], add: [NET_ADMIN]}
          resources: {{ toJson $store.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
      containers:
        - name: store
          {{- if $store.image }}
          image: {{ quote $store.image }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          {{- else }}
          {{- include "weft.image" . | nindent 10 }}
          {{- end }}
          command: [{{ quote $store.command }}, /etc/counters/server.conf]
          # The file has the password. Counters are disposable, so nothing is saved, and a full store forgets its least used.
          args: [--port, "10679", --save, "", --maxmemory, {{ quote $store.maxMemory }}, --maxmemory-policy, allkeys-lru]
          securityContext:
            runAsNonRoot: true
            runAsUser: 999
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources: {{ toJson $store.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          readinessProbe:
            tcpSocket: {port: 10679}
            periodSeconds: 5
            timeoutSeconds: 10
          volumeMounts:
            - {name: config, mountPath: /etc/counters, readOnly: true}
      volumes:
        - {name: config, secret: {secretName: weft-counters}}
{{- end }}
