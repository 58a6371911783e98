package pinned

import (
	"errors"
	"io/fs"
	"os"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// TCX attaches by links, which Linux has had since 6.6. They run ahead of all tc filters. The pin is the link.
type TCX struct{}

func (TCX) String() string { return "tcx" }

func (TCX) attach(path string, h Hook, program *ebpf.Program) error {
	l, err := link.LoadPinnedLink(path, nil)
	if err == nil {
		err = l.Update(program)
		l.Close()
	}
	// ENOLINK is a link whose device has gone, and whose ifindex is in use again.
	if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ENOLINK) {
		return err
	}
	options := link.TCXOptions{Interface: int(h.Ifindex), Attach: ebpf.AttachTCXIngress, Program: program}
	if h.Egress {
		options.Attach = ebpf.AttachTCXEgress
	}
	if h.Owner == Mesh {
		options.Anchor = link.Head()
	}
	l, err = link.AttachTCX(options)
	if err != nil {
		return err
	}
	defer l.Close()
	return errors.Join(os.RemoveAll(path), l.Pin(path))
}

func (TCX) runs(path string, _ Hook, program ebpf.ProgramID) bool {
	l, err := link.LoadPinnedLink(path, nil)
	if err != nil {
		return false
	}
	defer l.Close()
	info, err := l.Info()
	return err == nil && info.Program == program && info.TCX() != nil && info.TCX().Ifindex != 0
}
