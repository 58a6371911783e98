package cniserver

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containernetworking/cni/libcni"

	"github.com/weftnet/weft/agent/internal/pods/cri"
)

const standardBinDir, standardConfDir = "/opt/cni/bin", "/etc/cni/net.d"

// Folders says where the plugins and the configuration go on a node. An empty one is left to the runtime.
type Folders struct{ Bin, Conf string }

// Layout is how the chart's folders and the runtime's come together on one node.
// Its methods must be called among the node's mounts.
type Layout struct {
	Folders
	// Search is where whoever reads Weft's configuration looks for plugins.
	Search []string
	// Runtime is zero if it could not be asked.
	Runtime cri.Runtime
}

// Arrange fills in the folders that are not set from the runtime's answer, or says which value to set.
// It must be called among the node's mounts.
func Arrange(set Folders, runtime cri.Runtime, askErr error) (Layout, error) {
	if askErr != nil {
		if set.Bin == "" || set.Conf == "" {
			return Layout{}, fmt.Errorf("%w; set the chart's cni.binDir and cni.confDir to the runtime's CNI folders, often %s and %s",
				askErr, standardBinDir, standardConfDir)
		}
		return Layout{Folders: set, Search: []string{set.Bin}}, nil
	}
	layout := Layout{Runtime: runtime, Search: runtime.BinDirs}
	layout.Conf = filepath.Clean(cmp.Or(set.Conf, runtime.ConfDir))
	if set.Bin != "" && !layout.ReadsConf() {
		// Something like Multus reads the configuration, and has a search path of its own.
		layout.Search = []string{set.Bin}
	}
	bin := cmp.Or(set.Bin, firstWritable(layout.Search))
	if bin == "" {
		return layout, fmt.Errorf("%s looks for CNI plugins in %s, which cannot be written; add a folder such as %s to its configuration",
			runtime.Name, strings.Join(layout.Search, " and "), standardBinDir)
	}
	layout.Bin = filepath.Clean(bin)
	return layout, nil
}

func firstWritable(dirs []string) string {
	if at := slices.IndexFunc(dirs, writable); at >= 0 {
		return dirs[at]
	}
	return ""
}

// Locate returns the file that the runtime would run for a plugin, or "".
func (l Layout) Locate(plugin string) string {
	for _, dir := range l.Search {
		if info, err := os.Stat(filepath.Join(dir, plugin)); err == nil && info.Mode().IsRegular() {
			return filepath.Join(dir, plugin)
		}
	}
	return ""
}

// Searches reports whether the runtime looks for plugins where Weft's is put.
func (l Layout) Searches() bool {
	return slices.ContainsFunc(l.Search, func(dir string) bool { return sameFile(filepath.Clean(dir), l.Bin) })
}

// Unsearched is the error for a cni.binDir in which the runtime does not look.
func (l Layout) Unsearched() error {
	return fmt.Errorf("cni.binDir is %s, but %s looks for plugins in %s; set the chart's cni.binDir to \"\", which follows the runtime",
		l.Bin, l.Runtime.Name, strings.Join(l.Search, " and "))
}

// Configurations lists the runtime's CNI configurations. It uses the first.
func (l Layout) Configurations() []string {
	files, _ := libcni.ConfFiles(cmp.Or(l.Runtime.ConfDir, l.Conf), []string{".conf", ".conflist", ".json"}) // An unusable folder has none.
	slices.Sort(files)
	return files
}

// Shadowed names a configuration that the runtime prefers to Weft's, or returns nil.
// One that mentions Weft, as that of Multus does, is taken to delegate to it.
func (l Layout) Shadowed() error {
	files := l.Configurations()
	if len(files) == 0 || filepath.Base(files[0]) >= configName {
		return nil
	}
	if text, _ := os.ReadFile(files[0]); strings.Contains(string(text), networkName) {
		return nil
	}
	return fmt.Errorf("the runtime prefers %s to %s; remove it, and whatever writes it", files[0], configName)
}

// Unread returns an error if the runtime does not read cni.confDir, and has no other configuration that could delegate to it.
func (l Layout) Unread() error {
	others := slices.ContainsFunc(l.Configurations(), func(file string) bool { return filepath.Base(file) != configName })
	if others || l.ReadsConf() {
		return nil
	}
	return fmt.Errorf("cni.confDir is %s, but %s reads %s; set the chart's cni.confDir to \"\", which follows the runtime",
		l.Conf, l.Runtime.Name, l.Runtime.ConfDir)
}

// Outranked lists the other configurations that Weft's sorts ahead of.
func (l Layout) Outranked() []string {
	return slices.DeleteFunc(l.Configurations(), func(file string) bool { return filepath.Base(file) <= configName })
}

// ReadsConf reports whether the runtime itself reads the folder of Weft's configuration.
func (l Layout) ReadsConf() bool {
	return l.Runtime.ConfDir == "" || sameFile(l.Conf, filepath.Clean(l.Runtime.ConfDir))
}
