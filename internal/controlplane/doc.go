// Package controlplane is what a feature sees of the elected leader.
//
// A feature is a set of memo Rules, which it adds to a Term. They read the Term's Tables, and put out
// claims for addresses, northbound rows, writes to the API server and Events. A Rule runs again when
// something that it read has changed, and what it no longer puts out is withdrawn. That is the
// leader's only way of noticing a change.
//
// The package reads and writes the API server. Only the leader's own loop talks to OVN.
package controlplane
