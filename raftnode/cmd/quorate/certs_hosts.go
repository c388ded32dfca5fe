package main

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/quorate/quorate/internal/pki"
)

// maxHostNameBytes is the length of the longest DNS name.
const maxHostNameBytes = 253

// hostName matches a DNS name, or a wildcard for the names directly under one. Its last label is not a number,
// so a mistyped IP address does not match.
var hostName = regexp.MustCompile(`^(\*\.)?([a-z0-9_][a-z0-9_-]{0,62}\.)*([0-9]+[a-z_-]|[a-z_])[a-z0-9_-]{0,62}$`)

// parseHosts reads the values of --host. It returns them sorted, and spelled as [hostsOf] does.
func parseHosts(typed []string) (hosts []string, _ error) {
	for _, text := range typed {
		host, err := parseHost(text)
		if err != nil {
			return nil, fmt.Errorf("--host %.260q: %w", text, err)
		}
		hosts = append(hosts, host)
	}
	slices.Sort(hosts)
	return slices.Compact(hosts), nil
}

func parseHost(text string) (string, error) {
	name := strings.TrimSuffix(strings.ToLower(text), ".")
	switch ip, err := netip.ParseAddr(strings.TrimSuffix(strings.TrimPrefix(text, "["), "]")); {
	case err == nil && ip.Unmap().WithZone("").IsUnspecified():
		return "", errors.New("no client dials a wildcard address; give the names and addresses that clients use")
	case err == nil:
		return ip.Unmap().WithZone("").String(), nil
	case strings.ContainsAny(name, ":/"):
		return "", errors.New("give one host name or IP address, with no scheme, port or prefix length")
	case len(name) > maxHostNameBytes || !hostName.MatchString(name):
		return "", errors.New("this is neither an IP address nor a host name in ASCII, such as a.example.com or *.example.com; put commas between several")
	}
	return name, nil
}

// addHosts makes a certificate's template valid for hosts.
func addHosts(template *x509.Certificate, hosts []string) *x509.Certificate {
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return template
}

// hostsOf returns the names and addresses for which a certificate is valid, sorted. It never returns nil.
func hostsOf(c *x509.Certificate) []string {
	hosts := append(append([]string{}, c.DNSNames...), each(c.IPAddresses, net.IP.String)...)
	slices.Sort(hosts)
	return hosts
}

// hostsInFile returns the hosts of the certificate at path, or none if it cannot be read.
func hostsInFile(path string) []string {
	text, _ := os.ReadFile(path)
	block, _ := pem.Decode(pki.Tidy(string(text)))
	if block == nil {
		return nil
	}
	c, err := x509.ParseCertificate(block.Bytes)
	if err != nil {
		return nil
	}
	return hostsOf(c)
}
