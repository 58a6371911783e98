package openflow

import (
	"context"
	"fmt"
	"time"
)

// OverrideCookie marks the rules that this package writes. It spells "weft", above the 32 bits that OVN's cookies use.
const OverrideCookie uint64 = 0x77656674 << 32

// From OpenFlow 1.5, sections 7.3.4.2 and 7.3.7.
const (
	typeFlowMod        = 14
	typeBarrierRequest = 20
	typeBarrierReply   = 21

	commandAdd          = 0
	commandDeleteStrict = 4
)

// Change adds, renews or removes an override.
type Change struct {
	rule   macBinding
	remove bool
}

func (c Change) encode() []byte {
	const noBuffer = 0xffffffff
	command, instructions := uint8(commandAdd), c.rule.instructions
	if c.remove {
		command, instructions = commandDeleteStrict, nil
	}
	body := be.AppendUint64(be.AppendUint64(nil, OverrideCookie), ^uint64(0))
	body = be.AppendUint16(append(body, c.rule.table, command), 0) // no idle timeout
	body = be.AppendUint16(be.AppendUint16(body, uint16(overrideTimeout/time.Second)), c.rule.priority)
	body = be.AppendUint32(be.AppendUint32(be.AppendUint32(body, noBuffer), anyPortOrGroup), anyPortOrGroup)
	body = append(be.AppendUint32(body, 0), c.rule.match...) // no flags, and no importance
	body = append(body, make([]byte, -len(c.rule.match)&7)...)
	return message(typeFlowMod, 0, append(body, instructions...))
}

// Modify makes changes to a bridge's rules, and returns when the switch has taken them.
func Modify(ctx context.Context, socket string, changes []Change) error {
	var requests []byte
	for _, change := range changes {
		requests = append(requests, change.encode()...)
	}
	conn, hangUp, err := connect(ctx, socket, append(requests, message(typeBarrierRequest, 0, nil)...))
	if err != nil {
		return err
	}
	defer hangUp()
	for {
		switch kind, _, body, err := readMessage(conn); {
		case err != nil:
			return err
		case kind == typeError:
			return fmt.Errorf("the switch refuses a rule, with error %x", body[:min(4, len(body))])
		case kind == typeBarrierReply:
			return nil
		}
	}
}
