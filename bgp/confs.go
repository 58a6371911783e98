package bgp

import (
	"context"
	"fmt"
	"maps"

	"k8s.io/apimachinery/pkg/types"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/bgp/bgpconf"
	"github.com/weftnet/weft/internal/kube"
)

// confs resolves BgpConfs and their Secrets. Only Sync's goroutine uses it.
type confs struct {
	*kube.Cache[*kubeovnv1.BgpConf]
	config   Config
	lastGood *lastGood
}

func watchConfs(ctx context.Context, config Config, wake func()) *confs {
	notify(ctx, config.Passwords.confs, wake)
	notify(ctx, config.Passwords.copied, wake)
	return &confs{Cache: config.Passwords.confs, config: config, lastGood: readLastGood(config.StateFile, config.Log)}
}

// notify calls wake after each change, and once more when the first listing is complete.
func notify[P kube.Object](ctx context.Context, cache *kube.Cache[P], wake func()) {
	cache.Notify(wake)
	go func() {
		if kube.WaitForSync(ctx, cache) == nil {
			wake()
		}
	}()
}

// resolver returns a function that looks a BgpConf up, with "" for nodeConf.
// A bad edit or a lost Secret leaves the last good settings in force.
func (c *confs) resolver(nodeConf string) func(name string) (bgpconf.Conf, error) {
	return func(name string) (bgpconf.Conf, error) {
		if name == "" {
			name = nodeConf
			if name == "" {
				return bgpconf.Conf{}, nil
			}
		}
		object, found := c.Get("", name)
		if !found {
			return bgpconf.Conf{}, fmt.Errorf("BgpConf %q does not exist; create it", name)
		}
		conf, err := c.parse(object)
		if err == nil {
			c.lastGood.confs[object.UID] = conf
		}
		return c.lastGood.confs[object.UID], err
	}
}

func (c *confs) parse(object *kubeovnv1.BgpConf) (bgpconf.Conf, error) {
	conf, problems := bgpconf.Parse(object)
	if len(problems) > 0 {
		return conf, problems[0]
	}
	if conf.PasswordSecret.Name == "" {
		return conf, nil
	}
	var err error
	conf.Password, err = c.config.Passwords.get(conf.PasswordSecret)
	if err != nil {
		return conf, fmt.Errorf("BgpConf/%s spec.passwordSecretRef: Secret %s/%s %w",
			object.Name, c.config.Namespace, conf.PasswordSecret.Name, err)
	}
	return conf, nil
}

// remember stores the last good settings for the next agent, but not those of deleted BgpConfs.
func (c *confs) remember() error {
	present := map[types.UID]bool{}
	for _, object := range c.List() {
		present[object.UID] = true
	}
	maps.DeleteFunc(c.lastGood.confs, func(uid types.UID, _ bgpconf.Conf) bool { return !present[uid] })
	return c.lastGood.store()
}
