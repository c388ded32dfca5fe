package transport

import (
	"errors"
	"testing"
)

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
