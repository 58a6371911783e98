package pinned

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// Attach pins a link at path. One that is there already changes program without missing a packet.
func Attach(path string, options link.TCXOptions) error {
	l, err := link.LoadPinnedLink(path, nil)
	if err == nil {
		err = l.Update(options.Program)
		l.Close()
	}
	// ENOLINK is a link whose device has gone, and whose ifindex is in use again.
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOLINK) {
		if l, err = link.AttachTCX(options); err == nil {
			err = errors.Join(os.RemoveAll(path), l.Pin(path))
			l.Close()
		}
	}
	return err
}

// Detach does not merely unpin, because the kernel releases an unpinned link only some time later.
func Detach(path string) error {
	l, err := link.LoadPinnedLink(path, nil)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		err = errors.Join(l.Detach(), l.Unpin(), l.Close())
	}
	if err != nil {
		return fmt.Errorf("remove link %s: %w", path, err)
	}
	return nil
}

// runs reports whether a pinned link is still on its device, with that program.
func runs(path string, program ebpf.ProgramID) bool {
	l, err := link.LoadPinnedLink(path, nil)
	if err != nil {
		return false
	}
	defer l.Close()
	info, err := l.Info()
	return err == nil && info.Program == program && info.TCX() != nil && info.TCX().Ifindex != 0
}
