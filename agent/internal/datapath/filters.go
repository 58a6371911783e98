package datapath

import (
	"context"
	"fmt"

	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/weftnet/weft/internal/linux/namespaces"
)

// guardFilters puts a device's programs back as soon as someone deletes its tc filters or its
// qdisc, as traffic shaping scripts do, until ctx ends. What it misses waits for the audit.
func (d *Datapath) guardFilters(ctx context.Context) {
	for ctx.Err() == nil {
		err := d.followDeletions(ctx)
		if ctx.Err() == nil {
			d.log.Warn("cannot follow changes to tc filters", "error", err)
		}
		pause(ctx, repairInterval)
	}
}

func (d *Datapath) followDeletions(ctx context.Context) error {
	socket, err := nl.SubscribeAt(d.host.ns, netns.None(), unix.NETLINK_ROUTE, unix.RTNLGRP_TC)
	if err != nil {
		return fmt.Errorf("subscribe: %w", err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, socket.Close)
	for {
		messages, _, err := socket.Receive()
		if err != nil {
			return err
		}
		for _, message := range messages {
			if message.Header.Type == unix.RTM_DELQDISC || message.Header.Type == unix.RTM_DELTFILTER {
				d.repairDevice(int(nl.DeserializeTcMsg(message.Data).Ifindex))
			}
		}
	}
}

func (d *Datapath) repairDevice(ifindex int) {
	corrected := 0
	err := namespaces.Do(d.host.ns, func() (err error) {
		corrected, err = d.fast.cache.RepairDevice(ifindex)
		return err
	})
	if err != nil {
		d.log.Warn("cannot put back the tc filters that something else has deleted", "device", ifindex, "error", err)
	} else if corrected > 0 {
		d.log.Warn("put back tc filters that something else had deleted", "device", ifindex)
	}
}
