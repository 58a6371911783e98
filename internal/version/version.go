// Package version holds the build's identity.
package version

// Version is set at link time by the Makefile.
var Version = "dev"
