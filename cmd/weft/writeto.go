package main

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/weftnet/weft/cmd/weft/internal/output"
)

// writeFlag names a file for a command's output, or standard output as "-".
const writeFlag = "write"

// writeTo has write fill the file at path, or standard output for "-".
func writeTo(cmd *cobra.Command, path string, write func(io.Writer) error) error {
	if path == "-" {
		return write(cmd.OutOrStdout())
	}
	file := &lateFile{path: path}
	err := write(file)
	if file.file == nil {
		return err
	}
	err = errors.Join(err, file.file.Close())
	if err == nil {
		fmt.Fprintln(cmd.ErrOrStderr(), "Wrote", output.Escape(path))
	}
	return err
}

// lateFile is created by its first write, so that a command that cannot start leaves an older file as it was.
type lateFile struct {
	path string
	file *os.File
}

func (f *lateFile) Write(data []byte) (n int, err error) {
	if f.file == nil {
		f.file, err = os.OpenFile(f.path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
		if err != nil {
			return 0, fmt.Errorf("%w; give --%s another path", err, writeFlag)
		}
	}
	return f.file.Write(data)
}
