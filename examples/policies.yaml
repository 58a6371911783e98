# Traffic policies on the Gateway of gateway.yaml. Red gains a backend that
# fails every other request, and a retry that hides it. Blue's route gets a rate limit.
apiVersion: v1
kind: Pod
metadata:
  name: flaky
  namespace: red
  labels: {app: flaky}
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: http
      image: weft.test/toolbox
      command:
        - sh
        - -c
        - |
          mkdir -p /tmp/www/cgi-bin && cd /tmp/www && cat >cgi-bin/index.cgi <<'END'
          #!/bin/sh
          if mkdir /tmp/failed 2>/dev/null; then
            printf 'Status: 503 Service Unavailable\r\n\r\nThe first try failed\n'
          else
            rmdir /tmp/failed
            printf 'Content-Type: text/plain\r\n\r\nThe second try worked\n'
          fi
          END
          chmod +x cgi-bin/index.cgi && exec catatonit -- busybox httpd -f
---
apiVersion: v1
kind: Service
metadata:
  name: flaky
  namespace: red
spec:
  selector: {app: flaky}
  ports: [{port: 80}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  name: flaky
  namespace: red
spec:
  parentRefs: [{name: edge, namespace: default}]
  hostnames: [flaky.example.com]
  rules:
    - name: retried
      backendRefs: [{name: flaky, port: 80}]
    - name: plain
      matches: [{headers: [{name: x-retry, value: "no"}]}]
      backendRefs: [{name: flaky, port: 80}]
---
apiVersion: gateway.envoyproxy.io/v1alpha1
kind: BackendTrafficPolicy
metadata:
  name: retry
  namespace: red
spec:
  targetRefs:
    - {group: gateway.networking.k8s.io, kind: HTTPRoute, name: flaky, sectionName: retried}
  retry:
    numRetries: 1
---
apiVersion: kuadrant.io/v1
kind: RateLimitPolicy
metadata:
  name: trial
  namespace: blue
spec:
  targetRef: {group: gateway.networking.k8s.io, kind: HTTPRoute, name: web}
  limits:
    per-trial-user:
      rates: [{limit: 2, window: 1m}]
      counters: [{expression: "request.headers['x-trial']"}]
