package raftnodetest

import (
	"context"
	"fmt"
	"net"

	"github.com/quorate/quorate/raftnode/internal/memnet"
)

const (
	port    = "7400"
	allName = "cluster.test"
)

// Seed is an address that resolves to every host whose node is running, as the
// name of a headless service does in Kubernetes.
const Seed = allName + ":" + port

// newIP returns an unused address from the ranges that are kept for
// documentation. The caller holds mu.
func (c *Cluster) newIP() string {
	if c.addresses++; c.addresses < 255 {
		return fmt.Sprintf("192.0.2.%d", c.addresses)
	}
	return fmt.Sprintf("2001:db8::%x", c.addresses)
}

// Address returns a host's address, as HOST:PORT.
func (c *Cluster) Address(name string) string { return net.JoinHostPort(c.copyOfHost(name).ip, port) }

// Move gives a host a new address from its next start. Nothing answers at the
// old one after that.
func (c *Cluster) Move(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.host(name).ip = c.newIP()
}

// Swap exchanges the IP addresses of two hosts. Each gets its new address when it next starts.
func (c *Cluster) Swap(a, b string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.host(a).ip, c.host(b).ip = c.host(b).ip, c.host(a).ip
}

// SetDNS makes a DNS name resolve to the given hosts. With no hosts, the name does not
// resolve.
func (c *Cluster) SetDNS(dnsName string, hosts ...string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.dns[dnsName] = hosts
}

func (c *Cluster) lookup(_ context.Context, dnsName string) ([]string, error) {
	if net.ParseIP(dnsName) != nil {
		return []string{dnsName}, nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	names := c.dns[dnsName]
	if dnsName == allName {
		names = c.running()
	}
	if len(names) == 0 {
		return nil, &net.DNSError{Err: "no such host", Name: dnsName, IsNotFound: true}
	}
	ips := make([]string, len(names))
	for i, name := range names {
		ips[i] = c.host(name).ip
	}
	return ips, nil
}

func (c *Cluster) dialer(from *memnet.Endpoint) func(context.Context, string) (net.Conn, error) {
	return func(ctx context.Context, address string) (net.Conn, error) {
		dnsName, port, err := net.SplitHostPort(address)
		if err != nil {
			return nil, err
		}
		ips, err := c.lookup(ctx, dnsName)
		if err != nil {
			return nil, err
		}
		return from.Dial(ctx, net.JoinHostPort(ips[0], port))
	}
}
