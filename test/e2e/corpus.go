package e2e

import (
	"os"
	"regexp"

	"github.com/weftnet/weft/test/lab"
	"github.com/weftnet/weft/test/testenv"
)

var corpusImage = regexp.MustCompile(`\S*nginx:alpine`)

// Corpus returns a manifest written for another implementation, such as
// "vpc/05-peering.yaml", with the toolbox as its image. The test is skipped
// unless WEFT_CORPUS is set.
func (c *Cluster) Corpus(file string) string {
	c.T.Helper()
	data, err := os.ReadFile(testenv.Corpus(c.T, file))
	c.Must(err)
	return corpusImage.ReplaceAllLiteralString(string(data), lab.ToolboxImage)
}
