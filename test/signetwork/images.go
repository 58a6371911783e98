package main

import (
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/weftnet/weft/test/lab"
	"github.com/weftnet/weft/test/lab/image"
)

// importImages gives the nodes the images that the specs name. They share their
// files, and differ in what they start.
func (s suite) importImages(ctx context.Context, l *lab.Lab) error {
	wanted := map[string]image.Image{
		"agnhost":                {Entrypoint: []string{"/agnhost"}, Cmd: []string{"pause"}},
		"busybox":                {Cmd: []string{"sh"}},
		"jessie-dnsutils":        {Cmd: []string{"sh"}},
		"nginx":                  {Cmd: []string{"nginx", "-g", "daemon off;"}},
		"pause":                  {Entrypoint: []string{"catatonit", "-P"}},
		"regression-issue-74839": {Entrypoint: []string{"/regression-issue-74839"}},
	}
	work, err := os.MkdirTemp(lab.Dir, "signetwork")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(work) }() // It goes with the lab in any case.
	debian, err := image.Tree(filepath.Join(s.tools, "debian/signetwork"))
	if err != nil {
		return err
	}
	files := map[string]string{}
	for _, name := range []string{"agnhost", "regression-issue-74839", "localhost.crt", "localhost.key"} {
		files["/"+name] = s.file(name)
	}
	programs, err := image.Files(filepath.Join(work, "layer"), files)
	if err != nil {
		return err
	}
	listing, err := s.list(ctx, "-list-images")
	if err != nil {
		return err
	}
	var images []image.Image
	for name := range strings.FieldsSeq(listing) {
		program, _, _ := strings.Cut(path.Base(name), ":")
		if img, found := wanted[program]; found {
			img.Name, img.Layers = name, []image.Layer{debian, programs}
			images = append(images, img)
		}
	}
	archive := filepath.Join(work, "images.tar")
	if err := image.Write(archive, images...); err != nil {
		return fmt.Errorf("write the specs' images: %w", err)
	}
	return l.Import(ctx, archive)
}
