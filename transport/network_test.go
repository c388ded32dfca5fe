package transport

import (
	"context"
	"errors"
	"slices"
	"testing"
)

func TestSeedsResolveToSortedDistinctAddresses(t *testing.T) {
	network := Network{LookupHost: func(context.Context, string) ([]string, error) { return []string{"b", "a", "b"}, nil }}
	for seed, want := range map[string][]string{
		"app.test:1": {"a:1", "b:1"}, "localhost:1": {"localhost:1"}, "192.0.2.1:1": {"192.0.2.1:1"},
	} {
		if got, err := network.Resolve(t.Context(), seed); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s resolved to %v, %v; want %v", seed, got, err, want)
		}
	}
}

func TestPlaintextStaysOnLoopbackUnlessInsecure(t *testing.T) {
	for address, loopback := range map[string]bool{
		"127.0.0.2:1": true, "[::1]:1": true, "localhost:1": true, "192.0.2.1:1": false, "localhost.example:1": false,
	} {
		if err := (Network{}).allow(address); errors.Is(err, ErrPlaintext) == loopback {
			t.Errorf("%s gave %v", address, err)
		}
		if err := (Network{Insecure: true}).allow(address); err != nil {
			t.Errorf("%s gave %v with Insecure", address, err)
		}
	}
}
