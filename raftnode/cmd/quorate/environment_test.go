//go:build unix

package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// leaves returns the commands under cmd that do something themselves.
func leaves(cmd *cobra.Command) (all []*cobra.Command) {
	if !cmd.HasSubCommands() {
		return []*cobra.Command{cmd}
	}
	for _, sub := range cmd.Commands() {
		all = append(all, leaves(sub)...)
	}
	return all
}

func wordsOf(cmd *cobra.Command) []string { return strings.Fields(cmd.CommandPath())[1:] }

// resolve runs a command up to its body. It returns the value of every flag that the
// body would see, or "refused", and what was written to standard error.
func resolve(t *testing.T, env map[string]string, args ...string) (outcome, stderr string) {
	var messages bytes.Buffer
	a := &app{console: console{stdout: &messages, stderr: &messages}, env: env}
	root := a.rootCommand()
	cmd, _, err := root.Find(args)
	if err != nil {
		t.Fatal(err)
	}
	values := map[*pflag.Flag]pflag.Value{}
	for _, flags := range []*pflag.FlagSet{cmd.LocalFlags(), cmd.InheritedFlags()} {
		flags.VisitAll(func(f *pflag.Flag) { values[f] = f.Value })
	}
	var lines []string
	cmd.Args, cmd.PreRunE = cobra.ArbitraryArgs, nil
	cmd.RunE = func(*cobra.Command, []string) error {
		for f, value := range values {
			shown := value.String()
			if pairs, ok := value.(tags); ok {
				shown = fmt.Sprintf("%q", map[string]string(pairs))
			} else if value.Type() == "value" {
				shown = fmt.Sprint(reflect.ValueOf(value).Field(0).Elem())
			}
			if f.Changed {
				lines = append(lines, fmt.Sprintf("--%s=%q", f.Name, shown))
			}
		}
		return nil
	}
	if code := a.execute(t.Context(), root, args); code == exitUsage {
		return "refused", messages.String()
	} else if code != exitDone {
		t.Fatalf("%q exited with %d: %s", args, code, &messages)
	}
	slices.Sort(lines)
	return strings.Join(lines, " "), messages.String()
}

func TestEveryFlagOfEveryCommandMeansTheSameAsItsVariable(t *testing.T) {
	t.Parallel()
	// For each flag, the first of these that it accepts is used as its valid value.
	candidates := []string{"true", "7", "5s", "warn", "voter", "client", "a=1", "4f1c2a9e-7b3d-4e58-9a60-0c5d8e7f1b24"}
	for _, cmd := range leaves(new(app).rootCommand()) {
		check := func(f *pflag.Flag) {
			variable := "QUORATE_" + strings.ToUpper(strings.ReplaceAll(f.Name, "-", "_"))
			where := cmd.CommandPath() + " --" + f.Name
			if !hasVariable(f) {
				if got, _ := resolve(t, map[string]string{variable: "1"}, wordsOf(cmd)...); got != "" {
					t.Errorf("%s has no variable, but %s gives [%s]", where, variable, got)
				}
				return
			}
			both := func(text string) string {
				fromFlag, flagSays := resolve(t, nil, append(wordsOf(cmd), "--"+f.Name+"="+text)...)
				fromVariable, variableSays := resolve(t, map[string]string{variable: text}, wordsOf(cmd)...)
				switch {
				case fromVariable == "refused" && !strings.Contains(variableSays, variable), fromFlag == "refused" && !strings.Contains(flagSays, "--"+f.Name):
					t.Errorf("%s: a refusal of %q does not name its source: %s%s", where, text, flagSays, variableSays)
				case where == "quorate certs --dir":
					if fromVariable != "refused" && strings.TrimSpace(text) != "" {
						t.Errorf("%s: %s=%q is taken for the CA's directory", where, variable, text)
					}
				case fromFlag != fromVariable:
					t.Errorf("%s: %q gives [%s] as a flag, and [%s] as a variable", where, text, fromFlag, fromVariable)
				}
				return fromFlag
			}
			i := slices.IndexFunc(candidates, func(text string) bool { return both(text) != "refused" })
			if i < 0 {
				t.Errorf("%s accepts none of %q; add a value that it does", where, candidates)
				return
			}
			good, clean, empty := candidates[i], both(candidates[i]), both("")
			for text, allowed := range map[string]string{
				good + "\r": clean, " " + good + " ": clean, "\t\r": empty, `"` + good + `"`: clean, "--dry-run": "refused",
			} {
				if got := both(text); got != allowed && got != "refused" && (f.Name != "reason" || text[0] != '"') {
					t.Errorf("%s: %q gives [%s], and neither [%s] nor a refusal", where, text, got, allowed)
				}
			}
			both("~/x")
			both("a=1,b=2,3")
		}
		cmd.LocalFlags().VisitAll(check)
		// The global flags are the same objects for every command, so they are tested on only a
		// few commands.
		if slices.Contains([]string{"serve", "del", "restore"}, cmd.Name()) {
			cmd.InheritedFlags().VisitAll(check)
		}
	}
}

func TestTagsMayBeListedAndRegisteredValuesKeepTheirCommas(t *testing.T) {
	t.Parallel()
	got, _ := resolve(t, map[string]string{"QUORATE_TAG": "rack=4, disks=a,b,", "QUORATE_REGISTER": "k=host=a,port=1"}, "observe")
	if want := fmt.Sprintf("--register=%q --tag=%q", `map["k":"host=a,port=1"]`, `map["disks":"a,b" "rack":"4"]`); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

// refused requires a usage error from a command that would otherwise run until it is
// stopped.
func (v *invocation) refused(words ...string) {
	v.t.Helper()
	eventually(v.t, "a refusal or a start", func() bool { return v.stdout.String()+v.stderr.String() != "" })
	if strings.Contains(v.stderr.String(), "msg=") {
		v.t.Errorf("%q has started", v.args)
		v.signal(syscall.SIGTERM)
		<-v.done
		return
	}
	v.exits(exitUsage, words...)
}

func TestADoubtfulSettingFoundsNothingAndWritesNothing(t *testing.T) {
	t.Chdir(t.TempDir())
	serve := "serve --listen 127.0.0.1:0 "
	for _, test := range []struct{ variable, value, line, words string }{
		{"QUORATE_SEEDS", "", serve + "--dir d", "QUORATE_SEEDS"},
		{"QUORATE_SEEDS", " \r", serve + "--dir d", "is empty"},
		{"QUORATE_SEEDS", ",", serve + "--dir d", "is empty"},
		{"QUORATE_FOUNDERS", "", serve + "--dir d", "--founders is empty"},
		{"QUORATE_CERTS", "", serve + "--dir d", "--certs is empty"},
		{"QUORATE_SEED", "127.0.0.1:1", serve + "--dir d", "QUORATE_SEEDS"},
		{"QUORATE_DIR", "d\r", serve, "carriage return"},
		{"QUORATE_DIR", "d ", serve, "space"},
		{"QUORATE_DIR", `"d"`, serve, "quot"},
		{"QUORATE_DIR", "$HOME/d", serve, "variable"},
		{"QUORATE_NAME", "$(POD_NAME)", serve + "--dir d", "variable"},
		{"QUORATE_CLUSTER", `'prod'`, serve + "--dir d", "quot"},
		{"QUORATE_ZONE", "east", serve + "--dir=~/x", "~"},
		{"QUORATE_ZONE", "east", serve + "--dir --insecure", "is a flag"},
		{"QUORATE_DRY_RUN", "true", serve + "--dir d", "no dry run"},
		{"QUORATE_DIR", "~/x", "observe --name web --seeds " + freeAddress(t), "~"},
		{"QUORATE_DIR", "d", "certs", "QUORATE_DIR"},
		{"QUORATE_ZONE", "east", "certs --dir=~/x", "~"},
		{"QUORATE_ZONE", "east", "restore - --name a --new-cluster c --dir=~/x", "~"},
		{"QUORATE_TIMEOUT", "1ms", "backup ~/x --seeds " + freeAddress(t), "~"},
	} {
		t.Run(test.variable+" "+test.words, func(t *testing.T) {
			begin(t, map[string]string{test.variable: test.value}, "", strings.Fields(test.line)...).refused(test.words)
		})
	}
	if left, err := os.ReadDir("."); err != nil || len(left) > 0 {
		t.Errorf("left behind: %q, %v", left, err)
	}
}

func TestEveryCommandObeysOrRefusesADryRun(t *testing.T) {
	t.Parallel()
	readers := strings.Split("status,members,watch members,watch keys,can-stop,op,ops,policy,get,list,lease show,inspect,version"+
		",lease list,lease keys,machine list,machine get,machine query,history show", ",")
	for _, cmd := range leaves(new(app).rootCommand()) {
		want := "refused"
		if cmd.Flags().Lookup("dry-run") != nil {
			want = `--dry-run="true"`
		} else if slices.Contains(readers, strings.Join(wordsOf(cmd), " ")) {
			want = ""
		}
		if got, _ := resolve(t, map[string]string{"QUORATE_DRY_RUN": "true"}, wordsOf(cmd)...); got != want {
			t.Errorf("%s: got [%s], want [%s]", cmd.CommandPath(), got, want)
		}
		if got, says := resolve(t, map[string]string{"QUORATE_DRY_RUN": "false"}, wordsOf(cmd)...); got == "refused" {
			t.Errorf("%s refuses false: %s", cmd.CommandPath(), says)
		}
	}

	c := newCluster(t, "a")
	c.ok("put", "k", "v")
	for _, value := range []string{"true", "1\r", "yes", ""} {
		env := c.env()
		env["QUORATE_DRY_RUN"] = value
		begin(t, env, "", "del", "k").exits(exitUsage, "QUORATE_DRY_RUN")
		begin(t, env, "", "policy", "--open").exits(exitUsage, "QUORATE_DRY_RUN")
	}
	c.ok("get", "k").prints(`{"value": "v"}`)
	c.ok("policy").prints(`{"open": false}`)
}

func TestNoVariableIsIgnoredSilently(t *testing.T) {
	t.Parallel()
	for variable, meant := range map[string]string{
		"QUORATE_DRYRUN": "QUORATE_DRY_RUN", "QUORATE_DRY-RUN": "QUORATE_DRY_RUN", "QUORATE_DRY": "QUORATE_DRY_RUN", "quorate_seeds": "QUORATE_SEEDS",
		"QUORATE_CLUSTERID": "QUORATE_CLUSTER_ID", "QUORATE_CLUSTER_UUID": "QUORATE_CLUSTER_ID", "QUORATE_CLUSTER_NAME": "QUORATE_CLUSTER",
		"QUORATE_CULSTER": "QUORATE_CLUSTER", "QUORATE_CERT_DIR": "QUORATE_CERTS", "QUORATE_SEEDS_": "QUORATE_SEEDS", "QUORATE_ZOEN": "QUORATE_ZONE",
	} {
		if got, says := resolve(t, map[string]string{variable: "1"}, "del"); got != "refused" || !strings.Contains(says, "did you mean "+meant+"?") {
			t.Errorf("%q gives [%s]: %s", variable, got, says)
		}
	}
	// A script may use these variables for its own purposes.
	for _, variable := range []string{"QUORATE_VERSION", "QUORATE_BIN", "QUORATE_PREFIX", "QUORATE_REVISION", "QUORATE_MOUNT"} {
		if got, says := resolve(t, map[string]string{variable: "1"}, "del"); got != "" || !strings.Contains(says, variable) {
			t.Errorf("%s gives [%s]: %s", variable, got, says)
		}
	}
	// These come from another command's settings, from lock, and from Kubernetes.
	for _, variable := range strings.Fields(`QUORATE_DIR QUORATE_FOUNDERS QUORATE_FENCE PATH
		QUORATE_PORT QUORATE_SERVICE_HOST QUORATE_SERVICE_PORT_HTTP QUORATE_PORT_7400_TCP_ADDR QUORATE_CLUSTER_SERVICE_HOST`) {
		if got, says := resolve(t, map[string]string{variable: "1"}, "del"); got != "" || says != "" {
			t.Errorf("%s gives [%s]: %s", variable, got, says)
		}
	}
}

func TestEveryCommandKeepsToTheClusterThatItIsGiven(t *testing.T) {
	t.Parallel()
	c, twin := newCluster(t, "a"), newCluster(t)
	twin.name, twin.founders = c.name, []string{"a"}
	twin.serve("a")
	twin.ok("put", "k", "the twin's")
	c.ok("put", "k", "v")
	id, twinID := c.ok("status").field("cluster_id"), twin.ok("status").field("cluster_id")
	pinned := func(seeds string, args ...string) *invocation {
		return begin(t, map[string]string{"QUORATE_CLUSTER_ID": id, "QUORATE_SEEDS": seeds, "QUORATE_JSON": "1"}, "", args...)
	}

	pinned(twin.seeds("a")+","+c.seeds("a"), "get", "k").exits(0).prints(`{"value": "v"}`)
	pinned(twin.seeds("a")+","+c.seeds("a"), "status").exits(0).prints(`{"cluster_id": "` + id + `"}`)
	for _, v := range []*invocation{
		pinned(twin.seeds("a"), "put", "k", "w"),
		pinned(twin.seeds("a"), "lock", "l", "--", "true"),
		pinned(twin.seeds("a"), "observe", "--name", "web"),
	} {
		v.says(twinID, id).signal(syscall.SIGINT)
	}
	twin.ok("get", "k").prints(`{"value": "the twin's"}`)
	twin.ok("members").prints(`{"members": [{"name": "a"}]}`)
	c.run("get", "k", "--cluster-id", "prod").exits(exitUsage, "--cluster-id")
	c.run("put", "k", "v", "--cluster-id=").exits(exitUsage, "--cluster-id", "leave it out")
	c.run("put", "k", "v", "--cluster=").exits(exitUsage, "--cluster", "leave it out")

	file, dir, fresh := filepath.Join(t.TempDir(), "backup"), filepath.Join(twin.dir, "a"), filepath.Join(t.TempDir(), "d")
	twin.ok("backup", file)
	twin.nodes["a"].kill()
	offline := [][]string{
		{"inspect", file}, {"inspect", "--dir", dir}, {"recover", "--dir", dir, "--yes"}, {"restore", file, "--dir", fresh, "--name", "n", "--new-cluster", "copy"},
	}
	for _, args := range offline {
		pinned(twin.seeds("a"), args...).exits(exitFailed, twinID, id).prints("")
		twin.run(append(args, "--cluster", "other")...).exits(exitFailed, c.name, `"other"`).prints("")
	}
	twin.ok("inspect", "--dir", dir).prints(`{"epoch_pending": false}`)
	for _, args := range offline {
		twin.ok(append(args, "--cluster-id", strings.ToUpper(twinID))...)
	}
}
