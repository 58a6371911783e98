// Package ovnscripts tests the chart's central.sh and ovs.sh. They run as in their containers, in the
// files of an OVN release's image, on hosts that are network namespaces. It needs root, and no lab.
package ovnscripts
