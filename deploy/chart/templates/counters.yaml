{{- $store := .Values.policies.counterStore }}
{{- if and $store.deploy (not .Values.uninstall) }}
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
# The proxies connect from their nodes' addresses in the Subnet join. No pod has one,
# and nodes relay nobody else's connections to this port.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: weft-counters
  namespace: {{ .Release.Namespace }}
  labels:
    {{- include "weft.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: weft-counters
  policyTypes: [Ingress, Egress]
  ingress:
    - ports: [{port: 10679}]
      from:
        {{- range splitList "," .Values.network.joinCIDR }}
        - ipBlock: {cidr: {{ quote . }}}
        {{- end }}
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
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
      containers:
        - name: store
          image: {{ quote $store.image }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [{{ quote $store.command }}, /etc/counters/server.conf]
          # The file has the password. Counters are disposable, so nothing is saved, and a full store forgets its least used.
          args: [--port, "10679", --save, "", --maxmemory, {{ quote $store.maxMemory }}, --maxmemory-policy, allkeys-lru]
          securityContext:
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
