package doctor

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"

	"github.com/weftnet/weft/agent/internal/pods/cniserver"
	"github.com/weftnet/weft/internal/linux/namespaces"
)

// sandboxDirs are the names of the one folder of network namespaces that the agent can see.
var sandboxDirs = []string{"/run/netns", "/var/run/netns"}

// withLayout asks the runtime for its CNI folders, and calls judge on them in the node's mount namespace.
func (e *exam) withLayout(ctx context.Context, r *report, judge func(cniserver.Layout)) (summary string) {
	runtime, askErr := within(ctx, e, e.AskRuntime)
	err := namespaces.AmongNodeMounts(func() error {
		layout, err := cniserver.Arrange(e.CNIFolders, runtime, askErr)
		if err != nil {
			r.failWith("runtime", err)
			return nil
		}
		if askErr != nil {
			r.warn("runtime", "the chart's folders cannot be checked: "+askErr.Error(),
				"check that the runtime is running, and looks in them")
		}
		if dir := runtime.SandboxDir; dir != "" && !slices.Contains(sandboxDirs, dir) {
			r.fail(runtime.Name, "it keeps pods' network namespaces in "+dir+", where the agent cannot see them",
				"in containerd set netns_mounts_under_state_dir = false, and in CRI-O namespaces_dir = \"/var/run\"")
		}
		if !layout.Searches() && layout.Locate(cniserver.PluginName) == "" {
			r.failWith("", layout.Unsearched())
		}
		r.failWith("", layout.Unread())
		r.failWith("order", layout.Shadowed())
		r.warnWith("hostPort", layout.HostPorts())
		judge(layout)
		summary = fmt.Sprintf("%s %s reads %s, and runs plugins from %s",
			runtime.Name, runtime.Version, runtime.ConfDir, strings.Join(layout.Search, " and "))
		return nil
	})
	if err != nil {
		r.fail("", err.Error(), "give the agent the capabilities and the mount of /proc that the chart does")
	}
	return summary
}

// checkCNI does what the runtime does for a pod, short of making one.
func (e *exam) checkCNI(ctx context.Context, r *report) string {
	return e.withLayout(ctx, r, func(layout cniserver.Layout) {
		if layout.Runtime.NetworkError != "" {
			r.fail(layout.Runtime.Name, "it tells the kubelet that the network is not ready: "+layout.Runtime.NetworkError, seeInstallation)
		}
		for _, plugin := range pluginsInUse(layout, r) {
			if path := layout.Locate(plugin); path == "" {
				r.fail(plugin, "this plugin is not in "+strings.Join(layout.Search, " or ")+", so no pod can start", seeInstallation)
			} else if e.runs(ctx, path, r) && plugin == cniserver.PluginName {
				e.callAgent(ctx, path, r)
			}
		}
	})
}

const seeInstallation = "the check 'CNI plugin' of 'weft status' says what keeps the agent from installing its files"

// pluginsInUse returns Weft's plugins, and those that the runtime's first configuration names.
func pluginsInUse(layout cniserver.Layout, r *report) []string {
	plugins, files := slices.Clone(cniserver.Plugins), layout.Configurations()
	if len(files) == 0 {
		r.fail(layout.Conf, "there is no CNI configuration", seeInstallation)
		return plugins
	}
	if filepath.Ext(files[0]) != ".conflist" || !layout.ReadsConf() {
		return plugins
	}
	list, err := libcni.NetworkConfFromFile(files[0])
	if err != nil {
		r.fail(files[0], err.Error(), "correct or remove it")
		return plugins
	}
	for _, plugin := range list.Plugins {
		if !slices.Contains(plugins, plugin.Network.Type) {
			plugins = append(plugins, plugin.Network.Type)
		}
	}
	return plugins
}

// runs executes a plugin. That fails on a noexec mount, or if the plugin is for another architecture or too old.
func (e *exam) runs(ctx context.Context, path string, r *report) bool {
	ctx, cancel := context.WithTimeout(ctx, e.timeout)
	defer cancel()
	info, err := invoke.GetVersionInfo(ctx, path, nil)
	switch {
	case err != nil:
		r.fail(path, "this plugin does not run, so no pod can start: "+err.Error(),
			"see that its file system is not mounted noexec; if you delete the file, the agent installs its own")
	case filepath.Base(path) == cniserver.Portmap && !slices.Contains(info.SupportedVersions(), cniserver.SpecVersion):
		r.fail(path, "this plugin is too old for CNI "+cniserver.SpecVersion+", so no pod can start",
			"upgrade it; if you delete the file, the agent installs its own")
	default:
		return true
	}
	return false
}

// callAgent has the installed plugin reach the agent, by the path that the runtime's calls take.
func (e *exam) callAgent(ctx context.Context, plugin string, r *report) {
	ctx, cancel := context.WithTimeout(ctx, e.timeout)
	defer cancel()
	config, err := json.Marshal(map[string]string{
		"cniVersion": "1.1.0", "name": "weft", "type": cniserver.PluginName, "socket": e.CNISocket,
	})
	if err == nil {
		err = invoke.ExecPluginWithoutResult(ctx, plugin, config, &invoke.Args{Command: "STATUS", Path: filepath.Dir(plugin)}, nil)
	}
	if err != nil {
		r.fail(e.CNISocket, "the plugin gets no service here, so no pod can start: "+err.Error(),
			"mend what the check 'agent' names; if the socket is gone, delete this node's weft-agent pod")
	}
}
