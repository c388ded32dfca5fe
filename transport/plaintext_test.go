package transport

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/quorate/quorate/internal/mixedtls"
	"github.com/quorate/quorate/internal/pki/pkitest"
	"github.com/quorate/quorate/transport/auth"
)

func TestReportOfPlaintextCallersIsBoundedAndPutsTheConnectedFirst(t *testing.T) {
	onPipes(t, func(t *testing.T, p *pipes) {
		callers := NewPlaintextCallers()
		p.serve(serverAddress, stubHost{}, Access{TLS: issue(t, pkitest.NewCA(t, "ours"), "server", auth.Peer), Plaintext: callers})
		call := func(name string) *Conn {
			conn := p.connect(nil)
			if _, err := conn.Status(t.Context(), name); err != nil {
				t.Fatal(err)
			}
			return conn
		}
		p.connect(nil).Close() // It makes no call.
		time.Sleep(time.Second)
		if r := callers.Report(); len(r.GetCallers()) > 0 || r.GetQuiet() != int64(time.Second) {
			t.Fatalf("a check of the port was counted: %v", r)
		}

		call(strings.Repeat("é", 1000))
		for i := range 2 * mixedtls.MaxCallers {
			call(fmt.Sprint("job ", i)).Close()
			synctest.Wait()
		}
		r := callers.Report()
		if len(r.GetCallers()) != mixedtls.MaxCallers || len(callers.gone) != mixedtls.MaxCallers || !r.GetMore() || r.GetConnections() != 1 {
			t.Fatalf("got %v", r)
		}
		if first, second := r.GetCallers()[0], r.GetCallers()[1]; !first.GetConnected() || len(first.GetName()) != maxPlaintextName ||
			second.GetConnected() || second.GetName() != "job 39" {
			t.Fatalf("the report begins with %v and %v", first, second)
		}
	})
}

func TestFallingBackToPlaintextKeepsToLoopback(t *testing.T) {
	onPipes(t, func(t *testing.T, p *pipes) {
		p.serve(serverAddress, stubHost{}, Access{})
		network := p.network(issue(t, pkitest.NewCA(t, "ours"), "peer", auth.Peer))
		network.MixedTLS = true
		if _, err := network.Probe(t.Context(), serverAddress, nil); !errors.Is(err, ErrPlaintext) {
			t.Fatalf("without Insecure: %v", err)
		}
		network.Insecure = true
		if _, err := network.Probe(t.Context(), serverAddress, nil); err != nil {
			t.Fatalf("with Insecure: %v", err)
		}
	})
}
