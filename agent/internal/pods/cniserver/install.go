package cniserver

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

const (
	// PluginName is the plugin's file name, and its type in the configuration.
	PluginName = "weft-cni"
	// configName sorts first, since runtimes use the first configuration that they find.
	configName = "01-weft.conflist"
	// specVersion is not 1.1.0, although the plugin speaks it. Older runtimes and
	// portmaps refuse that version, and newer runtimes would mark the node NotReady
	// through STATUS whenever the agent restarts, while its pods' traffic is unharmed.
	specVersion = "1.0.0"
)

// Installer puts the plugin and its configuration in place. It never removes them.
type Installer struct {
	// Source is the plugin to copy.
	Source  string
	BinDir  string
	ConfDir string
	// Socket is the agent's CNI socket, as the node sees it.
	Socket string

	installed fs.FileInfo
}

type configList struct {
	CNIVersion string         `json:"cniVersion"`
	Name       string         `json:"name"`
	Plugins    []pluginConfig `json:"plugins"`
}

type pluginConfig struct {
	Type         string          `json:"type"`
	Socket       string          `json:"socket,omitempty"`
	Capabilities map[string]bool `json:"capabilities,omitempty"`
}

// Install writes whatever is missing or different, each file atomically. The
// configuration comes last, because it makes kubelet report the node Ready.
func (i *Installer) Install() error {
	if err := i.installPlugin(); err != nil {
		return fmt.Errorf("install %s: %w", PluginName, err)
	}
	list := configList{CNIVersion: specVersion, Name: "weft", Plugins: []pluginConfig{{Type: PluginName, Socket: i.Socket}}}
	if i.HostPorts() == nil {
		list.Plugins = append(list.Plugins, pluginConfig{Type: "portmap", Capabilities: map[string]bool{"portMappings": true}})
	}
	encoded, err := json.MarshalIndent(list, "", "  ")
	if err == nil {
		err = replaceFile(filepath.Join(i.ConfDir, configName), append(encoded, '\n'), 0o644)
	}
	if err != nil {
		return fmt.Errorf("install %s: %w", configName, err)
	}
	return nil
}

// Files lists what Install may have written, the configuration first.
func (i *Installer) Files() []string {
	config, plugin := filepath.Join(i.ConfDir, configName), filepath.Join(i.BinDir, PluginName)
	return []string{config, config + ".tmp", plugin, plugin + ".tmp"}
}

// HostPorts says why pods' hostPorts have no effect, or returns nil.
func (i *Installer) HostPorts() error {
	if _, err := os.Stat(filepath.Join(i.BinDir, "portmap")); err != nil {
		return fmt.Errorf("hostPort has no effect on this node; install the CNI plugin portmap in %s", i.BinDir)
	}
	return nil
}

// Shadowed names a configuration that the runtime would prefer to ours, or returns nil.
func (i *Installer) Shadowed() error {
	entries, _ := os.ReadDir(i.ConfDir) // Install reports an unusable folder.
	for _, entry := range entries {
		if entry.Name() < configName && slices.Contains([]string{".conf", ".conflist", ".json"}, filepath.Ext(entry.Name())) {
			return fmt.Errorf("the runtime prefers %s to %s; remove it unless it delegates to Weft",
				filepath.Join(i.ConfDir, entry.Name()), configName)
		}
	}
	return nil
}

func (i *Installer) installPlugin() error {
	target := filepath.Join(i.BinDir, PluginName)
	if now, err := os.Stat(target); err == nil && i.installed != nil && now.ModTime().Equal(i.installed.ModTime()) {
		return nil
	}
	plugin, err := os.ReadFile(i.Source)
	if err != nil {
		return err
	}
	if err := replaceFile(target, plugin, 0o755); err != nil {
		return err
	}
	i.installed, err = os.Stat(target)
	return err
}

// replaceFile renames a complete file into place, so that a reader sees the old content or the new.
func replaceFile(path string, content []byte, mode fs.FileMode) error {
	if have, err := os.ReadFile(path); err == nil && bytes.Equal(have, content) {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	// The node lock admits one writer, so a fixed name is safe and a crash leaves no litter behind.
	draft, err := os.OpenFile(path+".tmp", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode)
	if err != nil {
		return err
	}
	_, err = draft.Write(content)
	if err = errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return errors.Join(err, os.Remove(draft.Name()))
	}
	return os.Rename(draft.Name(), path)
}
