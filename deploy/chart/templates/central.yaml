{{- $central := .Values.ovn.central }}
{{- $tls := .Values.ovn.tls.enabled }}
{{- if and $central.nodes (not .Values.uninstall) }}
{{- if eq (mod (len $central.nodes) 2) 0 }}
{{- fail "ovn.central.nodes needs an odd number of nodes: an even one survives no more failures" }}
{{- end }}
{{- $members := list }}
{{- range $central.nodes }}
{{- $members = append $members (printf "%s=%s" .name (include "weft.host" .address)) }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: weft-ovn-central
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: weft-ovn-central
    {{- include "weft.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: weft-ovn-central
  # A new OVN release stops changes on each node until its weft-ovs pod follows, so the operator chooses when.
  updateStrategy: {type: OnDelete}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: weft-ovn-central
        {{- include "weft.labels" . | nindent 8 }}
    spec:
      {{- include "weft.hostPod" . | nindent 6 }}
      automountServiceAccountToken: false
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              {{- range $central.nodes }}
              - matchFields: [{key: metadata.name, operator: In, values: [{{ quote .name }}]}]
              {{- end }}
      # A daemon that is process 1 would not die of its own termination signal.
      shareProcessNamespace: true
      containers:
        {{- range $daemon, $control := dict "northbound" "ovnnb_db" "southbound" "ovnsb_db" "northd" "ovn-northd" }}
        - name: {{ $daemon }}
          {{- include "weft.ovnImage" $ | nindent 10 }}
          command:
            - bash
            - -c
            - {{ $.Files.Get "files/central.sh" | toJson }}
            - central.sh
            - {{ $daemon }}
          env:
            {{- include "weft.nodeNameEnv" $ | nindent 12 }}
            - {name: MEMBERS, value: {{ join " " $members | quote }}}
            - {name: NB_PORT, value: {{ quote $central.northboundPort }}}
            - {name: SB_PORT, value: {{ quote $central.southboundPort }}}
            - {name: SCHEME, value: {{ $tls | ternary "ssl" "tcp" }}}
          securityContext:
            {{- include "weft.hostFolders" $ | nindent 12 }}
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          resources: {{ toJson $central.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- include "weft.daemonProbes" (list "ovn-appctl" "-t" (printf "/run/ovn/%s.ctl" $control) "version") | nindent 10 }}
          volumeMounts:
            - {name: run-ovn, mountPath: /run/ovn}
            - {name: storage, mountPath: /var/lib/ovn}
            {{- if $tls }}
            - {name: {{ eq $daemon "southbound" | ternary "southbound" "northbound" }}, mountPath: /etc/weft/ovn, readOnly: true}
            {{- end }}
        {{- end }}
      volumes:
        {{- if $tls }}
        - {name: northbound, secret: {secretName: weft-ovn-northbound, defaultMode: 0400}}
        - {name: southbound, secret: {secretName: weft-ovn-southbound, defaultMode: 0400}}
        {{- end }}
        - {name: run-ovn, hostPath: {path: /run/ovn, type: DirectoryOrCreate}}
        - {name: storage, hostPath: {path: {{ quote $central.storagePath }}, type: DirectoryOrCreate}}
{{- end }}
