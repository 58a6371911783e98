package output

import (
	"io"
	"os"

	"golang.org/x/term"
)

// Terminal marks a writer whose far end is a terminal, as under kubectl-weft.
type Terminal struct {
	io.Writer
	Colour bool
}

// IsTerminal reports whether a person is likely to be reading w.
func IsTerminal(w io.Writer) bool {
	if file, ok := w.(*os.File); ok {
		return term.IsTerminal(int(file.Fd()))
	}
	_, marked := w.(Terminal)
	return marked
}

// Colour is an ANSI colour code.
type Colour string

// The colours of verdicts.
const (
	Red    Colour = "31"
	Green  Colour = "32"
	Yellow Colour = "33"
	usual  Colour = "39"
)

// HasColour reports whether w is a terminal whose user has not declined colour.
func HasColour(w io.Writer) bool {
	if far, marked := w.(Terminal); marked {
		return far.Colour
	}
	return IsTerminal(w) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}

// Paint escapes text, and colours it if w takes colour. The result is not for a Table, which would escape it again.
func Paint(w io.Writer, colour Colour, text string) string {
	if colour == "" || !HasColour(w) {
		return Escape(text)
	}
	return "\x1b[" + string(colour) + "m" + Escape(text) + "\x1b[0m"
}
