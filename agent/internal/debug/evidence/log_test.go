package evidence

import (
	"fmt"
	"testing"
)

func TestLogKeepsTheLatestLinesInOrder(t *testing.T) {
	var log Log
	for i := range maxLines + 3 {
		fmt.Fprintln(&log, i)
	}
	if lines := log.Lines(); len(lines) != maxLines || lines[0] != "3" || lines[maxLines-1] != fmt.Sprint(maxLines+2) {
		t.Errorf("%d lines run from %s to %s", len(lines), lines[0], lines[len(lines)-1])
	}
}
