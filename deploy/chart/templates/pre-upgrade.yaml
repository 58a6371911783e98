{{- /*
Before Helm changes anything, this shows that the images can be pulled, and marks the Secrets to be kept:
Helm deletes those that the release's last manifest held and this one does not.
*/}}
{{- $onDelete := include "weft.onDelete" . | fromJsonArray }}
{{- if and .Release.IsUpgrade (or $onDelete (include "weft.madeSecrets" . | fromJsonArray)) (not .Values.uninstall) }}
{{- $hook := dict "helm.sh/hook" "pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{ include "weft.setupAccount" (list . "weft-pre-upgrade" (merge (dict "helm.sh/hook-weight" "-1") $hook) list) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: weft-pre-upgrade
  namespace: {{ .Release.Namespace }}
  labels: {{- include "weft.labels" . | nindent 4 }}
  annotations: {{ toJson $hook }}
spec:
  backoffLimit: 2
  template:
    spec:
      restartPolicy: Never
      {{- include "weft.setupPod" (list . "weft-pre-upgrade" list) | nindent 6 }}
        {{- if $onDelete }}
        # Otherwise a missing image would show only once a node's switch has been stopped.
        - name: ovn-image
          {{- include "weft.ovnImage" . | nindent 10 }}
          command: ["true"]
          securityContext: {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
        {{- end }}
{{- end }}
