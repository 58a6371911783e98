// Package appctl runs commands in the daemons of Open vSwitch and OVN, as ovs-appctl does.
//
// It touches only the daemons' control sockets, in the folder that it is given.
package appctl

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"path/filepath"
	"strings"
)

// Run runs a command in the daemon whose control socket is in runDir.
func Run(ctx context.Context, runDir, daemon, command string, args ...string) (string, error) {
	conn, err := dial(ctx, runDir, daemon)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()

	request := struct {
		ID     int      `json:"id"`
		Method string   `json:"method"`
		Params []string `json:"params"`
	}{1, command, append([]string{}, args...)}
	var reply struct{ Result, Error string }
	err = json.NewEncoder(conn).Encode(request)
	if err == nil {
		err = json.NewDecoder(conn).Decode(&reply)
	}
	if err != nil {
		return "", fmt.Errorf("%s %s: %w", daemon, command, cmp.Or(ctx.Err(), err))
	}
	if reply.Error != "" {
		return "", fmt.Errorf("%s %s %s: %s", daemon, command, strings.Join(args, " "), strings.TrimSpace(reply.Error))
	}
	return reply.Result, nil
}

// dial tries every control socket: its name holds a process ID, and a killed daemon leaves its own behind.
func dial(ctx context.Context, runDir, daemon string) (net.Conn, error) {
	sockets, err := filepath.Glob(filepath.Join(runDir, daemon+"*.ctl"))
	if err != nil {
		return nil, err
	}
	for _, socket := range sockets {
		if conn, err := new(net.Dialer).DialContext(ctx, "unix", socket); err == nil {
			return conn, nil
		}
	}
	return nil, fmt.Errorf("%s answers on no control socket in %s", daemon, runDir)
}
