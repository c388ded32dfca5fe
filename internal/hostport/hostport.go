// Package hostport reads network addresses as people type them.
package hostport

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"unicode"
)

// defaultPort is the port of an address that names none.
const defaultPort = "7400"

// maxHostBytes is the length of the longest DNS name.
const maxHostBytes = 253

// Parse reads an address to dial as people type it, and returns it as
// host:port. It accepts surrounding space, any letter case, a missing port
// (7400), and an IPv6 address with or without brackets. It refuses a wildcard.
func Parse(s string) (string, error) {
	host, port, err := splitAddress(s)
	switch {
	case err != nil:
	case isWildcard(host):
		err = errors.New("a wildcard cannot be dialled; give the host name or IP address at which others reach the node")
	case port == "0":
		err = errors.New("port 0 cannot be dialled; give the port that the node listens on")
	}
	if err != nil {
		return "", fmt.Errorf("address %q: %w", s, err)
	}
	return net.JoinHostPort(host, port), nil
}

// ParseListen is [Parse] for an address to listen on, where a wildcard
// and port 0 are allowed.
func ParseListen(s string) (string, error) {
	host, port, err := splitAddress(s)
	if err == nil && isPort(host) {
		err = fmt.Errorf("%s is not a host; write HOST:PORT, such as 127.0.0.1:%s", host, port)
	}
	if err != nil {
		return "", fmt.Errorf("address %q: %w", s, err)
	}
	return net.JoinHostPort(host, port), nil
}

func splitAddress(s string) (host, port string, err error) {
	s = strings.TrimSpace(s)
	if _, rest, isURL := strings.Cut(s, "://"); isURL {
		rest, _, _ = strings.Cut(rest, "/")
		if host, port, err = splitAddress(rest); err != nil || host == "" {
			host, port = "10.0.0.7", defaultPort
		}
		return "", "", fmt.Errorf("this is a URL; write HOST:PORT, such as %s", net.JoinHostPort(host, port))
	}
	switch _, err := netip.ParseAddr(s); {
	case s == "":
		return "", "", errors.New("it is empty; write HOST:PORT")
	case strings.ContainsAny(s, "\"'`“”‘’"):
		return "", "", errors.New("an address cannot contain quotation marks; leave them out")
	case strings.ContainsAny(s, ",;") || strings.ContainsFunc(s, unicode.IsSpace):
		return "", "", errors.New("an address cannot contain a space, comma or semicolon; write one HOST:PORT, and give any other separately")
	case strings.Count(s, "[") != strings.Count(s, "]"):
		return "", "", errors.New("it has an unmatched bracket; a list takes none, and IPv6 is written [HOST]:PORT")
	case isPort(s):
		return "", "", fmt.Errorf("this is a port with no host; write HOST:PORT, such as 127.0.0.1:%s", s)
	case err != nil && strings.Contains(s, ".") && strings.Trim(s, "0123456789.") == "":
		return "", "", errors.New("this is not an IP address; write four numbers up to 255 with no leading zeros, and a colon before any port")
	case err == nil || !strings.Contains(s, ":"):
		s = net.JoinHostPort(s, defaultPort)
	case strings.HasSuffix(s, "]"):
		s += ":" + defaultPort
	}
	if host, port, err = net.SplitHostPort(s); err != nil {
		return "", "", errors.New("write HOST:PORT, or [HOST]:PORT for IPv6")
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil {
		return "", "", fmt.Errorf("the port %q is not a number up to 65535", port)
	}
	host, err = cleanHost(host)
	return host, strconv.FormatUint(number, 10), err
}

func cleanHost(host string) (string, error) {
	name := host
	if ip, err := netip.ParseAddr(host); err == nil {
		host, name = ip.Unmap().String(), ip.Zone()
	} else {
		host = strings.ToLower(host)
	}
	if len(name) > maxHostBytes {
		return "", fmt.Errorf("the host is longer than %d bytes", maxHostBytes)
	}
	for _, r := range name {
		letter := 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z'
		if !letter && !strings.ContainsRune("0123456789.-_", r) {
			return "", fmt.Errorf("a host name cannot contain %q", r)
		}
	}
	return host, nil
}

func isPort(s string) bool {
	_, err := strconv.ParseUint(s, 10, 16)
	return err == nil
}

func isWildcard(host string) bool {
	ip, err := netip.ParseAddr(host)
	return host == "" || err == nil && ip.WithZone("").IsUnspecified()
}

// IsLoopback reports whether host:port names a loopback address or localhost. It makes no
// DNS lookup.
func IsLoopback(address string) bool {
	host, _, _ := net.SplitHostPort(address)
	if ip, err := netip.ParseAddr(host); err == nil {
		return ip.IsLoopback()
	}
	host = strings.TrimSuffix(host, ".")
	return host == "localhost" || strings.HasSuffix(host, ".localhost")
}

// NamesThisHost reports whether an HTTP request's Host header means this machine whatever DNS says.
func NamesThisHost(header string) bool {
	host := strings.ToLower((&url.URL{Host: header}).Hostname())
	ip, err := netip.ParseAddr(host)
	return err == nil && ip.IsUnspecified() || IsLoopback(net.JoinHostPort(host, "80"))
}
