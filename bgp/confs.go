package bgp

import (
	"context"
	"errors"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	kubeovnv1 "github.com/weftnet/weft/api/kubeovn/v1"
	"github.com/weftnet/weft/bgp/bgpconf"
	"github.com/weftnet/weft/internal/kube"
)

// confs resolves BgpConfs and their Secrets. Only Sync's goroutine uses it.
type confs struct {
	*kube.Cache[*kubeovnv1.BgpConf]
	config   Config
	wake     func()
	lastGood map[string]bgpconf.Conf
	secrets  map[string]*secretWatch
}

// secretWatch mirrors one Secret, so that the agent holds none that it does not need.
type secretWatch struct {
	*kube.Cache[*corev1.Secret]
	stop context.CancelFunc
	used bool
}

func watchConfs(ctx context.Context, config Config, wake func()) *confs {
	cache := config.Kube.Informers.BgpConfs(ctx)
	notify(ctx, cache, wake)
	return &confs{Cache: cache, config: config, wake: wake, lastGood: make(map[string]bgpconf.Conf), secrets: make(map[string]*secretWatch)}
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
func (c *confs) resolver(ctx context.Context, nodeConf string) func(name string) (bgpconf.Conf, error) {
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
		conf, err := c.parse(ctx, object)
		if err == nil {
			c.lastGood[name] = conf
		}
		return c.lastGood[name], err
	}
}

func (c *confs) parse(ctx context.Context, object *kubeovnv1.BgpConf) (bgpconf.Conf, error) {
	conf, problems := bgpconf.Parse(object)
	if len(problems) > 0 {
		return conf, problems[0]
	}
	if conf.PasswordSecret.Name == "" {
		return conf, nil
	}
	var err error
	conf.Password, err = c.password(ctx, conf.PasswordSecret)
	if err != nil {
		return conf, fmt.Errorf("BgpConf/%s spec.passwordSecretRef: Secret %s/%s %w",
			object.Name, c.config.Namespace, conf.PasswordSecret.Name, err)
	}
	return conf, nil
}

func (c *confs) password(ctx context.Context, ref kubeovnv1.SecretKeyRef) (string, error) {
	watch := c.secrets[ref.Name]
	if watch == nil {
		ctx, stop := context.WithCancel(ctx)
		filter := kube.Filter{Namespace: c.config.Namespace, Fields: "metadata.name=" + ref.Name}
		watch = &secretWatch{Cache: kube.Watch[corev1.Secret](ctx, c.config.Kube.CoreV1().RESTClient(), "secrets", filter), stop: stop}
		notify(ctx, watch.Cache, c.wake)
		c.secrets[ref.Name] = watch
	}
	watch.used = true
	secret, found := watch.Get(c.config.Namespace, ref.Name)
	switch {
	case !found && !watch.HasSynced():
		return "", errors.New("has not been read yet; if that lasts, name it in the chart's secrets.bgpPasswords")
	case !found:
		return "", errors.New("does not exist; create it")
	}
	// A Secret made from a file ends with a line break, which no router's key has.
	password := strings.TrimRight(string(secret.Data[ref.Key]), "\r\n")
	if password == "" || len(password) > bgpconf.MaxPasswordLength {
		return "", fmt.Errorf("needs 1 to %d bytes under the key %q", bgpconf.MaxPasswordLength, ref.Key)
	}
	return password, nil
}

// forgetUnused drops the Secrets that were not read since its last call, and what is kept of deleted BgpConfs.
func (c *confs) forgetUnused() {
	for name, watch := range c.secrets {
		if !watch.used {
			watch.stop()
			delete(c.secrets, name)
		}
		watch.used = false
	}
	for name := range c.lastGood {
		if _, found := c.Get("", name); !found {
			delete(c.lastGood, name)
		}
	}
}
