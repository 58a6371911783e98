// Package version holds the build's identity.
//
// It touches nothing outside the process.
package version

// Version is set at link time by the Makefile.
var Version = "dev"
