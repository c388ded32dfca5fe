package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"sync/atomic"
)

// A site gives each node a directory and loopback addresses. Nothing listens at
// an address until its node starts, so every system meets refused connections
// as it would between machines.
type site struct {
	root      string
	addresses [maxNodes]string
	// forClients is for a system that serves its clients on a second port.
	forClients [maxNodes]string
	link       *link
}

// inNewSite gives use a site under dir, and leaves nothing of it behind.
func inNewSite(dir string, use func(site) error) (err error) {
	root, err := os.MkdirTemp(dir, "quorate-benchmark-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(root)) }()
	place := site{root: root, link: newLink()}
	defer place.link.close()
	for n := range maxNodes {
		if place.addresses[n], err = freeAddress(); err != nil {
			return err
		}
		if place.forClients[n], err = freeAddress(); err != nil {
			return err
		}
	}
	return use(place)
}

func (s site) dir(n node) string     { return filepath.Join(s.root, n.String()) }
func (s site) address(n node) string { return s.addresses[n] }
func (s site) network() *link        { return s.link }

func (s site) clientAddress(n node) string { return s.forClients[n] }

// listen is called as n starts, and returns where it listens. Others reach it at its address.
func (s site) listen(n node) (string, error) { return s.link.behind(s.address(n)) }

// seeds returns the founders' addresses.
func (s site) seeds() []string { return s.addresses[:len(founders):len(founders)] }

// A port may wait for seconds before its node starts. So ports are taken in turn
// from below the range that the kernel hands out, where neither another site nor
// an outgoing connection gets them meanwhile.
const lowestPort, portCount = 20_000, 12_000

var (
	firstPort  = rand.Uint32N(portCount) //nolint:gosec // It only keeps two runs apart.
	portsTaken atomic.Uint32
)

func freeAddress() (address string, err error) {
	for range 100 {
		address = fmt.Sprintf("127.0.0.1:%d", lowestPort+(firstPort+portsTaken.Add(1))%portCount)
		var listener net.Listener
		if listener, err = net.Listen("tcp", address); err == nil {
			return address, listener.Close()
		}
	}
	return "", fmt.Errorf("finding a free port: %w", err)
}
