// Package scale runs two real agents against a real API server and OVN, among
// many tenants whose pods and other nodes are only objects. It needs root, and
// keeps to namespaces of its own, so it can run beside the lab.
package scale
