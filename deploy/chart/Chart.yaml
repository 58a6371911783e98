apiVersion: v2
name: weft
description: Tenant networks, highly available egress, Services and HTTP routing on stock OVN
type: application
version: 0.1.0
appVersion: dev
kubeVersion: ">=1.30.0-0"
