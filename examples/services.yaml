# Red's server, from tenants.yaml, at a ClusterIP inside red, and from outside
# at a node port and at an address from the chart's loadBalancer.ranges.
apiVersion: v1
kind: Service
metadata:
  name: public
  namespace: red
spec:
  type: LoadBalancer
  selector: {app: web}
  ports: [{port: 80, nodePort: 30080}]
