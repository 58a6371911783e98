// Package bitrate holds caps on bandwidth. It does no I/O.
package bitrate

import (
	"fmt"
	"strconv"
)

// Rate is a cap in bits a second. 0 is none.
type Rate uint64

// Megabit is a million bits a second.
const Megabit Rate = 1e6

func (r Rate) String() string {
	if r == 0 {
		return "unlimited"
	}
	return strconv.FormatFloat(float64(r)/float64(Megabit), 'f', -1, 64) + " Mbit/s"
}

// Caps are on what enters and what leaves a pod or, through one replica of a gateway, a VPC. They are stored in this form.
type Caps struct {
	Ingress Rate `json:"ingress,omitempty"`
	Egress  Rate `json:"egress,omitempty"`
}

// Any reports whether either direction has a cap.
func (c Caps) Any() bool { return c != Caps{} }

func (c Caps) String() string { return fmt.Sprintf("ingress %v, egress %v", c.Ingress, c.Egress) }
