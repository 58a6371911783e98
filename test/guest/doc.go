// Package guest runs the datapath's tests on Open vSwitch's kernel datapath,
// which many build machines lack. It boots Debian's kernels under emulation,
// with this machine's file system as their read-only root and no network.
package guest
