package main

import (
	"io"
	"net"
	"testing"
	"time"
)

// A link may be late on a busy machine, but never early.
func TestLinkDelaysTheHandshakeTheBytesAndTheClose(t *testing.T) {
	err := inNewSite(t.TempDir(), func(s site) error {
		s.network().use(roundTrip)
		private, err := s.listen(0)
		if err != nil {
			return err
		}
		listener, err := net.Listen("tcp", private)
		if err != nil {
			return err
		}
		defer listener.Close()
		go func() {
			if conn, err := listener.Accept(); err == nil {
				_, _ = io.CopyN(conn, conn, 4)
				_ = conn.Close()
			}
		}()

		began := time.Now()
		conn, err := net.Dial("tcp", s.address(0))
		if err != nil {
			return err
		}
		defer conn.Close()
		if _, err := io.WriteString(conn, "echo"); err != nil {
			return err
		}
		got, err := io.ReadAll(conn)
		if took := time.Since(began); string(got) != "echo" || took < 2*roundTrip {
			t.Errorf("read %q after %v, want the echo after two round trips", got, took)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}
