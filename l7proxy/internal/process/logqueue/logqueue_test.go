package logqueue

import (
	"bytes"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"
)

const patience = time.Minute

func TestLinesArriveInOrder(t *testing.T) {
	var got, want bytes.Buffer
	w := New(&got)
	for i := range 3000 {
		fmt.Fprintln(io.MultiWriter(w, &want), i)
		if i%1000 == 999 {
			w.Flush(patience)
		}
	}
	if got.String() != want.String() || w.Dropped() != 0 {
		t.Errorf("%d bytes of %d arrived, and %d lines were dropped", got.Len(), want.Len(), w.Dropped())
	}
}

func TestEachLineForAStalledReaderArrivesWholeOrIsCounted(t *testing.T) {
	reader, pipe := io.Pipe()
	w, line := New(pipe), strings.Repeat("x", 9999)+"\n"
	const lines = 3 * Limit / 10_000
	for range lines {
		fmt.Fprint(w, line)
	}
	w.Flush(time.Millisecond)
	go func() {
		w.Flush(patience)
		pipe.Close()
	}()
	got, err := io.ReadAll(reader)
	arrived := lines - int(w.Dropped())
	if err != nil || len(got) > 2*Limit || arrived == 0 || string(got) != strings.Repeat(line, arrived) {
		t.Errorf("%d bytes arrived, and %d lines of %d were dropped (%v)", len(got), w.Dropped(), lines, err)
	}
}

func TestLinesForAReaderThatHasGoneAreCounted(t *testing.T) {
	reader, pipe := io.Pipe()
	reader.Close()
	w := New(pipe)
	for range 3 {
		if _, err := fmt.Fprintln(w, "line"); err != nil {
			t.Error(err)
		}
	}
	w.Flush(patience)
	if w.Dropped() != 3 {
		t.Errorf("%d lines were counted, want 3", w.Dropped())
	}
}
