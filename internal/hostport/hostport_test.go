package hostport

import (
	"strings"
	"testing"
)

func TestAddressesAreReadAsPeopleTypeThem(t *testing.T) {
	for typed, want := range map[string]string{
		"10.0.0.7:7401": "10.0.0.7:7401", "\t App-1.Example \n": "app-1.example:7400", "host:07400": "host:7400",
		"[::1]:7401": "[::1]:7401", "[::1]": "[::1]:7400", "::1": "[::1]:7400", "[2001:DB8:0::1]": "[2001:db8::1]:7400",
		"[::ffff:127.0.0.1]:1": "127.0.0.1:1", "[fe80::1%eth0]:1": "[fe80::1%eth0]:1",
	} {
		if got, err := Parse(typed); got != want || err != nil {
			t.Errorf("%q gave %q, %v; want %q", typed, got, err, want)
		}
	}
	for typed, why := range map[string]string{
		"": "empty", "https://host:2379/v3": "such as host:2379", "grpc://": "URL", "host:": "port", "host:http": "port",
		"host:65536": "port", "host:0": "port 0", "0.0.0.0": "wildcard", ":7400": "wildcard", "[::]:1": "wildcard",
		"7400": "port with no host", "10.0.0.7.7400": "not an IP", "010.0.0.7": "leading zeros", "a:1,b:2": "comma", `"a:1"`: "quotation", "[a:1": "bracket",
		"a:b:c": "IPv6", "a b": "cannot contain", "a,b": "cannot contain", "a\x1b": "cannot contain", strings.Repeat("a", 254): "longer",
	} {
		if _, err := Parse(typed); err == nil || !strings.Contains(err.Error(), why) {
			t.Errorf("%q gave %v; want it to mention %q", typed, err, why)
		}
	}
}

func FuzzParseAddress(f *testing.F) {
	for _, seed := range []string{"host", "[::1]:7400", "http://a/b", "fe80::1%eth0"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, typed string) {
		address, err := Parse(typed)
		if err != nil {
			return
		}
		if again, err := Parse(address); again != address || err != nil {
			t.Fatalf("%q gave %q, and that gave %q, %v", typed, address, again, err)
		}
	})
}
