{{- if .Values.ovs.enabled }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: weft-ovs
  namespace: {{ .Release.Namespace }}
  labels:
    app.kubernetes.io/name: weft-ovs
    {{- include "weft.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: weft-ovs
  # Restarting Open vSwitch interrupts the node's traffic, so the operator chooses when.
  updateStrategy: {type: OnDelete}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: weft-ovs
        {{- include "weft.labels" . | nindent 8 }}
    spec:
      {{- include "weft.hostPod" . | nindent 6 }}
      # The control sockets are named after process IDs, which must mean the same on the node.
      hostPID: true
      automountServiceAccountToken: false
      containers:
        {{- range $daemon := list "ovsdb-server" "ovs-vswitchd" "ovn-controller" }}
        - name: {{ $daemon }}
          {{- include "weft.ovnImage" $ | nindent 10 }}
          command:
            - bash
            - -c
            - {{ $.Files.Get "files/ovs.sh" | toJson }}
            - ovs.sh
            - {{ $daemon }}
          env:
            {{- include "weft.nodeNameEnv" $ | nindent 12 }}
            - {name: DATAPATH, value: {{ $.Values.datapath }}}
            # An existing OVN may be of another release than this image for good.
            - {name: MATCH_NORTHD_VERSION, value: {{ empty $.Values.ovn.central.nodes | not | quote }}}
          securityContext:
            {{- include "weft.hostFolders" $ | nindent 12 }}
            {{- if eq $daemon "ovs-vswitchd" }}
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            {{- end }}
          resources: {{ toJson $.Values.ovs.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- include "weft.daemonProbes" (list (eq $daemon "ovn-controller" | ternary "ovn-appctl" "ovs-appctl") "-t" $daemon "version") | nindent 10 }}
          volumeMounts:
            - {name: run-ovs, mountPath: /run/openvswitch}
            {{- if eq $daemon "ovsdb-server" }}
            - {name: storage, mountPath: /var/lib/openvswitch}
            {{- else if eq $daemon "ovs-vswitchd" }}
            - {name: modules, mountPath: /usr/lib/modules, readOnly: true}
            {{- else }}
            - {name: run-ovn, mountPath: /run/ovn}
            {{- if include "weft.ovnTLS" $ }}
            - {name: ovn-certificates, mountPath: /etc/weft/ovn, readOnly: true}
            {{- end }}
            {{- end }}
        {{- end }}
      volumes:
        {{- if include "weft.ovnTLS" . }}
        # The operator's Secret is optional, so that its absence does not keep the switch from starting.
        # That of "weft setup" is awaited: it is seconds away, and kubelet would add it only a minute later. Uninstalling runs no setup.
        - {name: ovn-certificates, secret: {secretName: weft-ovn-node, defaultMode: 0400, optional: {{ or .Values.uninstall (empty (include "weft.makesCertificates" .)) }}}}
        {{- end }}
        - {name: run-ovs, hostPath: {path: /run/openvswitch, type: DirectoryOrCreate}}
        - {name: run-ovn, hostPath: {path: /run/ovn, type: DirectoryOrCreate}}
        - {name: storage, hostPath: {path: {{ quote .Values.ovs.storagePath }}, type: DirectoryOrCreate}}
        - {name: modules, hostPath: {path: /lib/modules, type: DirectoryOrCreate}}
{{- end }}
