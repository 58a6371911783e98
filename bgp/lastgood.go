package bgp

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"reflect"

	"k8s.io/apimachinery/pkg/types"

	"github.com/weftnet/weft/bgp/bgpconf"
	"github.com/weftnet/weft/internal/linux/jsonfile"
)

const lastGoodFormat = 1

// lastGood has the settings that stay in force after a bad edit. Its file has their passwords, so it belongs in memory and not on a disk.
type lastGood struct {
	path          string
	confs, stored map[types.UID]bgpconf.Conf
}

type lastGoodFile struct {
	Format int                        `json:"format"`
	Confs  map[types.UID]bgpconf.Conf `json:"confs"`
}

func readLastGood(path string, log *slog.Logger) *lastGood {
	l := &lastGood{path: path, confs: map[types.UID]bgpconf.Conf{}, stored: map[types.UID]bgpconf.Conf{}}
	var file lastGoodFile
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, &file)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil || file.Format != lastGoodFormat:
		log.Warn("passing over the last agent's BGP settings", "file", path, "format", file.Format, "error", err)
	default:
		maps.Copy(l.confs, file.Confs)
		maps.Copy(l.stored, file.Confs)
	}
	return l
}

func (l *lastGood) store() error {
	if reflect.DeepEqual(l.confs, l.stored) {
		return nil
	}
	if err := jsonfile.Write(l.path, lastGoodFile{lastGoodFormat, l.confs}); err != nil {
		return fmt.Errorf("store the BGP settings for the next agent: %w", err)
	}
	l.stored = maps.Clone(l.confs)
	return nil
}
