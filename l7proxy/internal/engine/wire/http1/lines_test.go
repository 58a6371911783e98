package http1

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/weftnet/weft/l7proxy/internal/engine/message"
)

func TestARunOfLinesIsWrittenAsItsFieldsWouldBe(t *testing.T) {
	random, runs := rand.New(rand.NewPCG(1, 2)), 0
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	name := func() string { return pick("A", "b", "Cookie", "d_e", "F", "G", "Keep-Alive", "X-Long-Name") }
	for range 5000 {
		var section strings.Builder
		for i := range random.IntN(10) {
			fmt.Fprint(&section, name(), pick(": ", ": ", ": ", ":", ":  ", ":\t"), pick("", "v", fmt.Sprint(i)), pick("", "", "", " "), "\r\n")
		}
		var header message.Header
		if err := parseFields([]byte(section.String()+"\r\n"), &header, &hopFields{}); err != nil {
			t.Fatal(err)
		}
		for range random.IntN(4) {
			switch random.IntN(4) {
			case 0:
				header.Del(name())
			case 1:
				header.Add(name(), "added")
			default:
				header.Take(name())
			}
		}
		runs += min(len(header.Lines().Text), 1)
		if got, want := appendFields(nil, &header), appendEach(nil, header.Fields()); string(got) != string(want) {
			t.Fatalf("from %q: got %q, want %q", section.String(), got, want)
		}
	}
	if runs < 1000 {
		t.Errorf("only %d headers had a run", runs)
	}
}

func TestAddedLinesAreWrittenAsTheirFieldsWouldBe(t *testing.T) {
	random, runs := rand.New(rand.NewPCG(1, 2)), 0
	var header message.Header
	for step := range 20_000 {
		name, value := []string{"a", "b", "host", "x-long-name"}[random.IntN(4)], fmt.Sprint(step)[:random.IntN(2)]
		switch random.IntN(12) {
		case 0, 1:
			header.Reset()
		case 2:
			header.Del(name)
		case 3:
			header.Set(name, value)
		case 4:
			header.Keep([]byte(name))
		case 5, 6:
			header.Take(name)
		default:
			header.AddLine([]byte(name+": "+value+"\r\n"), len(name), 0)
		}
		runs += min(len(header.Lines().Text), 1)
		if got, want := appendFields(nil, &header), appendEach(nil, header.Fields()); string(got) != string(want) {
			t.Fatalf("step %d: got %q, want %q", step, got, want)
		}
	}
	if runs < 5000 {
		t.Errorf("only %d headers had a run", runs)
	}
}
