//go:build unix

package main

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/quorate/quorate/raftnode"
)

func TestValuesAreReadAsTheyWereMeantOrRefusedWithTheCause(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ command, flag, typed, want string }{
		{"certs", "days", "030", `="30"`}, {"certs", "days", "09", `="9"`}, {"certs", "days", "30d", "no sign, unit"}, {"certs", "days", "70000", "the most is 65535"},
		{"serve", "memory-mib", "0100", `="100"`}, {"serve", "memory-mib", "1,024", "separator"}, {"policy", "voters", "-3", "no sign"}, {"watch keys", "after", "010", `="10"`},
		{"observe", "ttl", "10", `="10s"`}, {"observe", "ttl", "30d", `="720h0m0s"`}, {"observe", "ttl", "1.5 Hours", `="1h30m0s"`}, {"observe", "ttl", "1d 12h", `="36h0m0s"`},
		{"observe", "ttl", "1M", "minutes or months"}, {"observe", "ttl", "1,5s", "such as"}, {"observe", "prune-after", "2w", `="336h0m0s"`},
		{"observe", "ttl", "5min", `="5m0s"`}, {"del", "timeout", "5", `="5s"`}, {"del", "timeout", "999999w", "too long"},
		{"serve", "election-timeout", "300", "needs a unit"}, {"policy", "remove-after", "24", "needs a unit"}, {"policy", "remove-after", "0", `="0s"`},
		{"serve", "log-level", "Warning", `="WARN"`}, {"observe", "log-level", "fatal", "the levels are"},
		{"del", "insecure", "yes", `="true"`}, {"del", "insecure", "OFF", `="false"`}, {"del", "insecure", "maybe", "true or false"},
		{"del", "seeds", "a:1 b:2;c:3\nd", `="a:1,b:2,c:3,d"`}, {"set", "voters", "a\r\nb\r\nrack 3", `="a,b,rack 3"`}, {"set", "voters", `"a","b"`, "quotation marks"},
	} {
		got, says := resolve(t, map[string]string{variableOf(test.flag): test.typed}, strings.Fields(test.command)...)
		if accepted := test.want[0] == '='; accepted && got != "--"+test.flag+test.want || !accepted && (got != "refused" || !strings.Contains(says, test.want)) {
			t.Errorf("%s --%s %q gives [%s] %s; want %s", test.command, test.flag, test.typed, got, says, test.want)
		}
	}
}

func TestMistypedListIsRefusedAndAnOddNameThatIsStoredStillWorks(t *testing.T) {
	t.Parallel()
	c := newCluster(t)
	c.founders = []string{"a"}
	for _, founders := range []string{"a b c", "a;b;c", "[a,b,c]", "a,b;c", "“a,b,c”", "a=127.0.0.1:7401", c.seeds("a"), "a,b c", "a,b:c", "a,b,n-${N}"} {
		dir := filepath.Join(c.dir, "new")
		c.run("serve", "--dir", dir, "--name", "a", "--listen", c.seeds("a"), "--founders", founders).refused("--founders", "names")
		if exists(dir) {
			t.Fatalf("%q left a directory", founders)
		}
	}
	c.run("serve", "--dir", c.dir, "--listen", "7400").refused("--listen", "port with no host")

	c.serve("a")
	for _, voters := range []string{"a b c", "a;b;c", "a|b", `["a","b"]`, "[a]", "“a,b”", "b,a c", `"a,b`, `a\nb\nc`, "a:b:c"} {
		c.run("set", "--voters", voters, "--dry-run").exits(exitUsage, "separate names with commas")
	}
	c.run("set", "--voters", "a", "--learners", "d e", "--dry-run").exits(exitUsage, "separate names with commas")
	c.run("set", "--voters", "a,b,node-${N}", "--dry-run").exits(exitUsage, "not expanded")
	c.run("set", "--voters", "3", "--dry-run").exits(exitUsage, "policy --voters")
	c.run("add", `"d"`, "--dry-run").exits(exitUsage, "quotation marks")
	c.run("can-stop", "a b").exits(exitNotFound, "with commas")
	c.ok("set", "--voters", "a,rack 2", "--dry-run").says("taken as the name of one member")
	c.ok("add", "d; e", "--learner", "--no-wait").says("taken as the name of one member")
	c.ok("set", "--voters", "a", "--learners", "D; E", "--dry-run")
	c.ok("add", "3", "--learner", "--no-wait")
	c.ok("set", "--voters", "a", "--learners", "3", "--dry-run")

	c.nodes["a"].signal(syscall.SIGTERM)
	c.nodes["a"].exits(0)
	c.serve("a", "--founders", "a b c") // A member ignores its founders.
}

func TestFounderWithASpaceIsAcceptedIfSomethingConfirmsIt(t *testing.T) {
	for _, config := range []raftnode.Config{{Name: "rack 1"}, {ClusterID: "set"}, {Listen: "h:1", Seeds: []string{"h:1", "h:2"}}, {Dir: "."}} {
		config.Founders = []string{cmp.Or(config.Name, "a"), "rack 2"}
		if err := checkFounders(config); err != nil {
			t.Errorf("%+v: %v", config, err)
		}
	}
}

func TestDanglingLinkIsNamedAndKept(t *testing.T) {
	t.Parallel()
	link := filepath.Join(t.TempDir(), "link")
	if err := os.Symlink("unmounted", link); err != nil {
		t.Fatal(err)
	}
	c := newCluster(t, "a")
	backup := filepath.Join(c.dir, "backup")
	c.ok("backup", backup)
	for _, line := range []string{
		"serve --listen 127.0.0.1:0 --dir @", "serve --listen 127.0.0.1:0 --dir @/a", "observe --name web --dir @", "inspect --dir @", "inspect @",
		"recover --yes --dir @", "restore " + backup + " --name a --same-cluster --dir @", "backup @", "backup @/file", "certs --dir @", "status --certs @", "put k --value-file @",
	} {
		c.run(strings.Fields(strings.ReplaceAll(line, "@", link))...).exits(exitFailed, `symbolic link to "unmounted", which does not exist`)
		if _, err := os.Readlink(link); err != nil {
			t.Fatalf("after %q: %v", line, err)
		}
	}
}
