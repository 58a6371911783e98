package main

import (
	"fmt"
	"net/netip"

	"github.com/spf13/cobra"

	"github.com/weftnet/weft/l7proxy"
)

func registerPolicyFlags(cmd *cobra.Command, config *l7proxy.PolicyConfig) {
	flags, store := cmd.Flags(), &config.CounterStore
	flags.StringVar(&store.URL, "counter-store", "", "Redis or Valkey for global rate limits: redis://HOST:PORT[/DB], "+
		"redis+sentinel://HOST:PORT,.../MASTER or redis+cluster://HOST:PORT,...; rediss for TLS (default: count in this process)")
	flags.StringVar(&store.PasswordFile, "counter-store-password-file", "", "file with the store's password")
	flags.StringVar(&store.SentinelPasswordFile, "counter-store-sentinel-password-file", "", "file with the Sentinels' password")
	flags.StringVar(&store.CAFile, "counter-store-ca-file", "", "PEM roots that verify the store (default: the system's)")
	flags.StringVar(&store.CertFile, "counter-store-cert-file", "", "PEM client certificate for the store")
	flags.StringVar(&store.KeyFile, "counter-store-key-file", "", "PEM key of that certificate")
	flags.DurationVar(&store.Timeout, "counter-store-timeout", 0, "how long a request waits for the store (default 250ms)")
	flags.StringVar(&store.OnFailure, "counter-store-on-failure", "",
		"while the store does not answer: allow, deny, or local to count in this process "+
			"(default: deny for a v1beta2 RateLimitPolicy, else allow)")
	flags.StringToStringVar(&config.Attributes, "policy-attribute", nil,
		"NAME=HEADER: take a rate-limit attribute from a header that clients cannot forge; may repeat")
	flags.StringVar(&config.OTLPEndpoint, "otlp-endpoint", "",
		"trace collector: http://HOST:4318 or grpc://HOST:4317; https or grpcs for TLS")
	flags.BoolVar(&config.ExternalNames, "external-names", false, "let routes use Services of type ExternalName")
	const dnsUsage = "`IP[:PORT]` that resolves backends given by name; may repeat (default: those of /etc/resolv.conf)"
	flags.Func("dns-server", dnsUsage, func(text string) error {
		server, err := netip.ParseAddrPort(text)
		if address, bare := netip.ParseAddr(text); bare == nil {
			server = netip.AddrPortFrom(address, 53)
		} else if err != nil {
			return fmt.Errorf("%q is not an IP address, with or without a port", text)
		}
		config.DNSServers = append(config.DNSServers, server)
		return nil
	})
}
