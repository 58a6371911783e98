package bpf

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"

	"github.com/weftnet/weft/bpf/internal/object"
)

// runningLedgers is the pin of the ledgers of the programs that were loaded last. Each load makes its own.
func (p pins) runningLedgers() string {
	return filepath.Join(string(p), currentFormat, object.CacheMapLedgers)
}

// ExpireUnattended is Services.Expire for an agent that has not loaded its programs yet, while an earlier agent's still run.
// It changes nothing else, and does nothing on a node that has no such programs.
func ExpireUnattended(pinDir string) error { return expireUnattended(pins(pinDir), coarseNow()) }

func expireUnattended(p pins, now time.Duration) error {
	c := &FlowCache{pins: p, ports: map[uint32]object.CachePort{}}
	m := &c.objects.CacheMaps
	for path, into := range map[string]**ebpf.Map{
		p.serviceMap(object.CacheMapConnectionTables): &m.ConnectionTables,
		p.serviceMap(object.CacheMapServiceSettings):  &m.ServiceSettings,
		filepath.Join(p.maps(), object.CacheMapPorts): &m.Ports,
		p.runningLedgers():                            &m.Ledgers,
	} {
		opened, err := ebpf.LoadPinnedMap(path, nil)
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return fmt.Errorf("open %s: %w", path, err)
		}
		defer opened.Close()
		*into = opened
	}
	if m.Ledgers.ValueSize() != uint32(unsafe.Sizeof(object.CacheLedger{})) || m.Ledgers.MaxEntries() != uint32(ledgerCount) {
		return errors.New("the running programs are of a release that counts shares in another way")
	}
	var err error
	c.ledgers, err = mapLedgers(m.Ledgers)
	if err != nil {
		return err
	}
	defer c.ledgers.close()
	s := &Services{cache: c, maps: m, table: &connectionTable{places: m.ConnectionTables}}
	defer s.table.close()
	if err := errors.Join(c.readPorts(), s.table.adopt()); err != nil || s.table.current == nil {
		return err
	}
	// Only a walk shows whether the map is crowded, which shortens the timeouts of the next.
	if err := s.expire(now); err != nil || !s.crowded() {
		return err
	}
	return s.expire(now)
}
