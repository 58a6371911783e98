// Package nodes holds the tests of `make test-nodes`. They install a release on two emulated
// machines by the manual's own commands, and send tenants' traffic between them.
//
// The tests run in network, mount and PID namespaces of their own, so nothing that they start
// outlives them or reaches this machine's network. That namespace is the nodes' switch, their
// router to the outside and their Kubernetes control plane.
package nodes
