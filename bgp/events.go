package bgp

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"syscall"
	"time"

	gobgplog "github.com/osrg/gobgp/v3/pkg/log"
	packet "github.com/osrg/gobgp/v3/pkg/packet/bgp"
)

// events is GoBGP's logger. Its log is the only place where GoBGP says why a
// session is down, so events keeps that reason, and logs each new one once.
// It also follows the session's state, because ListPeer races with a session that is opening.
type events struct {
	mu    sync.Mutex
	log   *slog.Logger
	state string
	since time.Time
	fault string
}

var stateNames = map[string]string{
	packet.BGP_FSM_IDLE.String():        stateIdle,
	packet.BGP_FSM_CONNECT.String():     "Connect",
	packet.BGP_FSM_ACTIVE.String():      "Active",
	packet.BGP_FSM_OPENSENT.String():    "OpenSent",
	packet.BGP_FSM_OPENCONFIRM.String(): "OpenConfirm",
	packet.BGP_FSM_ESTABLISHED.String(): stateEstablished,
}

func (e *events) reset(log *slog.Logger) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.log = log
	e.state = stateIdle
	e.since = time.Now()
	e.fault = ""
}

func (e *events) latest() (state string, since time.Time, fault string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.state, e.since, e.fault
}

func (e *events) record(message string, fields gobgplog.Fields, important bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	fault := e.fault
	switch message {
	case "state changed":
		e.state = stateNames[fmt.Sprint(fields["new"])]
	case "Peer Up":
		e.since = time.Now()
		e.fault = ""
		e.log.Info("BGP session established")
		return
	case "Peer Down":
		e.since = time.Now()
		if fault == "" {
			fault = fmt.Sprint("the session was lost: ", fields["Reason"])
		}
	case "failed to connect":
		err, _ := fields["Error"].(error)
		fault = connectFault(err)
	case "received notification", "sent notification":
		fault = message + ": " + notificationText(fields)
	default:
		if important {
			e.log.Warn("GoBGP: "+message, "details", fmt.Sprint(fields))
		}
	}
	if fault != e.fault {
		e.fault = fault
		e.log.Warn("BGP session is down", "reason", fault)
	}
}

func connectFault(err error) string {
	timeout, isNetError := errors.AsType[net.Error](err)
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return "the neighbour refuses connections on port 179; check that it accepts this node and is not itself waiting to be called"
	case isNetError && timeout.Timeout():
		return "the neighbour does not answer on port 179; check its address, the password, and ebgpMultiHop if it is beyond the link"
	default:
		return fmt.Sprint("cannot connect: ", err)
	}
}

func notificationText(fields gobgplog.Fields) string {
	code, _ := fields["Code"].(uint8)
	subcode, _ := fields["Subcode"].(uint8)
	if body, ok := fields["Data"].(*packet.MessageError); ok {
		code, subcode = body.TypeCode, body.SubTypeCode
	}
	text := packet.NewNotificationErrorCode(code, subcode).String()
	if code == packet.BGP_ERROR_OPEN_MESSAGE_ERROR && subcode == packet.BGP_ERROR_SUB_BAD_PEER_AS {
		text += "; compare localASN and peerASN with the neighbour's"
	}
	return text
}

// The methods of GoBGP's Logger. It expects Panic and Fatal not to return, and
// warns of every route that the import policy dropped.

func (e *events) Panic(message string, fields gobgplog.Fields) { panic(fmt.Sprint(message, fields)) }
func (e *events) Fatal(message string, fields gobgplog.Fields) { panic(fmt.Sprint(message, fields)) }
func (e *events) Error(message string, fields gobgplog.Fields) { e.record(message, fields, true) }
func (e *events) Warn(message string, fields gobgplog.Fields)  { e.record(message, fields, false) }
func (e *events) Info(message string, fields gobgplog.Fields)  { e.record(message, fields, false) }
func (e *events) Debug(message string, fields gobgplog.Fields) { e.record(message, fields, false) }
func (e *events) SetLevel(gobgplog.LogLevel)                   {}
func (e *events) GetLevel() gobgplog.LogLevel                  { return gobgplog.DebugLevel }
