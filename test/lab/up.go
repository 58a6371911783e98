package lab

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"slices"
)

//go:embed files
var files embed.FS

// Options shape a new lab.
type Options struct {
	Source Source
	// OVN is one of OVNReleases.
	OVN string
	// Values are chart values in the form of Helm's --set.
	Values []string
	// NoWait returns once the chart is installed.
	NoWait bool
}

// Up starts the lab, after clearing what a killed one left. It leaves a running lab as it is.
func Up(ctx context.Context, options Options) (*Lab, error) {
	unlock, err := lock(ctx)
	if err != nil {
		return nil, err
	}
	defer unlock()
	l, err := load()
	if err != nil || !l.intact() {
		l, err = create(ctx, options)
		if err != nil {
			return nil, err
		}
	}
	if l.state.Ready || options.NoWait {
		return l, nil
	}
	slog.Info("Waiting for the agents and CoreDNS")
	if err := l.WaitReady(ctx); err != nil {
		return nil, err
	}
	l.state.Ready = true
	return l, l.save()
}

// intact reports whether every host runs, but for those stopped on purpose.
func (l *Lab) intact() bool {
	lost := func(h Host) bool { return !h.Running() && !exists(h.path("stopped")) }
	return l.state.Installed && exists(netnsDir+fabric) && !slices.ContainsFunc(hosts, lost)
}

func create(ctx context.Context, options Options) (*Lab, error) {
	if err := CheckMachine(); err != nil {
		return nil, err
	}
	if err := options.Source.installTools(ctx, options.OVN, "lab"); err != nil {
		return nil, err
	}
	if err := destroy(ctx); err != nil {
		return nil, err
	}
	cgroups, err := chooseCgroups()
	if err != nil {
		return nil, err
	}
	l := &Lab{state{Version: formatVersion, Tools: options.Source.Tools, OVN: options.OVN, Cgroups: cgroups, Values: options.Values}}
	// The state is saved before anything else is made, so that Down finds it all.
	steps := []func() error{
		l.save,
		writeConfiguration,
		writePKI,
		func() error { return l.stage(ctx, options.Source) },
		func() error { return WriteBaseImages(l.state.Tools, baseArchive) },
		func() error { return l.bootAll(ctx) },
		func() error { return l.installAddons(ctx) },
		func() error { return l.installChart(ctx) },
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return nil, fmt.Errorf("%w\nLogs are in %s/*/log; 'weft-lab down' removes what was started", err, Dir)
		}
	}
	l.state.Installed = true
	return l, l.save()
}

func writeConfiguration() error {
	configuration, err := fs.Sub(files, "files")
	if err != nil {
		return err
	}
	return errors.Join(os.Chmod(Dir, 0o700), os.CopyFS(Dir, configuration))
}

func (l *Lab) bootAll(ctx context.Context) error {
	slog.Info("Booting the hosts")
	if err := errors.Join(createCgroups(l.state.Cgroups), createFabric(ctx)); err != nil {
		return err
	}
	return each(hosts, func(h Host) error {
		if err := l.boot(ctx, h); err != nil || h == Outside {
			return err
		}
		// Control needs Weft's image too: with some values, and in earlier charts, OVN runs that one.
		return l.importImages(ctx, h, baseArchive, ovnArchive, weftArchive)
	})
}

func (l *Lab) installAddons(ctx context.Context) error {
	slog.Info("Waiting for the API server")
	err := poll(ctx, "the API server", func() error {
		_, err := Output(l.Kubectl(ctx, "get", "--raw", "/readyz"))
		return err
	})
	if err != nil {
		return err
	}
	return errors.Join(l.applyFolder(ctx, Dir+"/addons"), l.applyFolder(ctx, l.state.Tools+"/gateway-api"))
}

// Down removes the lab, or whatever is left of one.
func Down(ctx context.Context) error {
	unlock, err := lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	return destroy(ctx)
}

func destroy(ctx context.Context) error {
	l, err := load()
	if errors.Is(err, ErrNotRunning) {
		l = new(Lab)
		l.state.Cgroups, err = chooseCgroups()
	}
	if err != nil {
		return err
	}
	errs := []error{each(hosts, func(h Host) error { return l.powerOff(ctx, h) }), deleteNetns(ctx, fabric)}
	for _, dir := range l.state.Cgroups {
		errs = append(errs, removeCgroup(dir))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return os.RemoveAll(Dir)
}
