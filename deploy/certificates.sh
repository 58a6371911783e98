#!/usr/bin/env bash
# Prints new keys for OVN's databases as four Secrets, for a cluster that has ovn.tls.create=false:
#
#   ./certificates.sh | kubectl create --namespace kube-system --filename -
#
# Each certificate signs itself, and each party trusts a list. They are valid for ten years.
set -euo pipefail
(($# == 0)) || { echo "certificates.sh takes no arguments; pipe it into 'kubectl create --namespace kube-system --filename -'" >&2 && exit 1; }
keys=$(mktemp -d)
trap 'rm -rf "$keys"' EXIT
cd "$keys"

for identity in central leader node; do
	openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 3650 -subj "/CN=weft-ovn-$identity" \
		-keyout "$identity.key" -out "$identity.crt" 2>log || { cat log >&2 && exit 1; }
done

encode() { cat "$@" | openssl base64 -A; }

# secret NAME IDENTITY TRUSTED...
secret() {
	local name=$1 identity=$2
	shift 2
	cat <<END
---
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  name: weft-ovn-$name
data:
  tls.crt: $(encode "$identity.crt")
  tls.key: $(encode "$identity.key")
  ca.crt: $(encode "${@/%/.crt}")
END
}

secret northbound central central leader
secret southbound central central leader node
secret leader leader central
secret node node central
