package vswitch

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/mdlayher/genetlink"
)

// HasKernelDatapath asks for the openvswitch module's netlink family, which also makes the kernel load it.
func HasKernelDatapath() (bool, error) {
	// Not with vishvananda/netlink, whose request has two bytes from past the end of its header.
	conn, err := genetlink.Dial(nil)
	if err != nil {
		return false, fmt.Errorf("open generic netlink: %w", err)
	}
	defer conn.Close()
	_, err = conn.GetFamily("ovs_datapath")
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, fmt.Errorf("look for the openvswitch kernel module: %w", err)
	}
	return true, nil
}
