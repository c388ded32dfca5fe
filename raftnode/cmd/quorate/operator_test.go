//go:build unix

package main

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"
)

// section is the part of a Markdown page from one heading to the next, of any level.
type section struct {
	heading string
	// blocks holds the text of each fenced block, and rows each line of a table.
	blocks, rows []string
}

func readSections(t *testing.T, path string) []section {
	t.Helper()
	var (
		sections []section
		fenced   bool
	)
	for line := range strings.Lines(readFile(t, path)) {
		if !fenced && strings.HasPrefix(line, "#") {
			sections = append(sections, section{heading: strings.Trim(line, "# \n")})
		}
		switch s := &sections[len(sections)-1]; {
		case strings.HasPrefix(strings.TrimSpace(line), "```"):
			if fenced = !fenced; fenced {
				s.blocks = append(s.blocks, "")
			}
		case fenced:
			s.blocks[len(s.blocks)-1] += line
		case strings.HasPrefix(line, "|"):
			s.rows = append(s.rows, strings.TrimSpace(line))
		}
	}
	return sections
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// documentedPrefix begins every address in a runbook. One more digit completes it.
const documentedPrefix = "127.0.0.1:740"

var anyAddress = regexp.MustCompile(`[\w.\]]+:\d{2,}`)

// shellPrelude makes the shell exit at the first command that fails, and trace the commands. It
// also kills the shell's own process group when descriptor 3 closes, which happens however the
// test's process ends.
const shellPrelude = `(read -r _ <&3; kill -s KILL 0) >/dev/null 2>&1 &
set -ex
`

// operator types commands into one shell, in which "quorate" is this test's binary. Two things
// differ from what the commands say: the ports are free ones, and the election timeout is short.
//
// The embedded cluster runs commands in the test's process, to check on the nodes. It starts none.
type operator struct {
	*cluster
	// prefix replaces documentedPrefix.
	prefix   string
	keyboard io.Writer
	// prompts gets a value each time that the shell finishes a script, and closes when it exits.
	prompts chan struct{}
}

func newOperator(t *testing.T) *operator {
	o := &operator{cluster: newCluster(t), prefix: freePrefix(t), prompts: make(chan struct{}, 1)}
	o.name, o.founders = "quorate", []string{"n1", "n2", "n3"}
	for _, name := range o.founders {
		o.addresses[name] = o.prefix + name[1:]
	}
	self, err := os.Executable()
	must(t, err)
	bin := t.TempDir()
	must(t, os.Symlink(self, filepath.Join(bin, "quorate")))
	trace, err := os.Create(o.path("shell.log"))
	must(t, err)
	defer trace.Close()
	watched, held, err := os.Pipe()
	must(t, err)
	defer watched.Close()

	shell := exec.Command("sh")
	shell.Dir, shell.Stderr, shell.ExtraFiles = o.dir, trace, []*os.File{watched}
	shell.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	shell.Env = []string{
		"PATH=" + bin + ":" + os.Getenv("PATH"), "BE_QUORATE=" + keepStdin, "GORACE=atexit_sleep_ms=0", "QUORATE_ELECTION_TIMEOUT=300ms",
		"QUORATE_SEEDS=" + o.prefix + "0", // Nothing listens there. It keeps a runbook that sets no seeds from the default port.
	}
	o.keyboard, err = shell.StdinPipe()
	must(t, err)
	screen, err := shell.StdoutPipe()
	must(t, err)
	must(t, shell.Start())
	go func() {
		defer close(o.prompts)
		for lines := bufio.NewScanner(screen); lines.Scan(); {
			o.prompts <- struct{}{}
		}
	}()
	t.Cleanup(func() {
		_ = syscall.Kill(-shell.Process.Pid, syscall.SIGKILL)
		for range o.prompts {
		}
		_, _ = shell.Wait(), held.Close()
		o.reviewLogs()
	})
	_, err = io.WriteString(o.keyboard, shellPrelude)
	must(t, err)
	return o
}

// freePrefix returns an address without its port's last digit. All ten of those ports are free.
func freePrefix(t *testing.T) string {
	t.Helper()
	for range 100 {
		// Any twenty consecutive ports include ten that differ only in the last digit.
		prefix, free := fmt.Sprint("127.0.0.1:", (firstPort+int(portsTaken.Add(20)))/10-1), 0
		for digit := range 10 {
			if listener, err := net.Listen("tcp", fmt.Sprint(prefix, digit)); err == nil {
				_ = listener.Close()
				free++
			}
		}
		if free == 10 {
			return prefix
		}
	}
	t.Fatal("no ten ports are free")
	return ""
}

func (o *operator) path(name string) string { return filepath.Join(o.dir, name) }

// types runs a script, every command of which must succeed, and returns its standard output.
func (o *operator) types(script string) string {
	o.t.Helper()
	for _, address := range anyAddress.FindAllString(script, -1) {
		if !strings.HasPrefix(address, documentedPrefix) {
			o.t.Fatalf("the address %s does not begin with %s, so the test cannot replace it", address, documentedPrefix)
		}
	}
	must(o.t, os.WriteFile(o.path("script"), []byte(strings.ReplaceAll(script, documentedPrefix, o.prefix)), 0o600))
	_, err := io.WriteString(o.keyboard, ". ./script >output </dev/null; echo\n")
	must(o.t, err)
	select {
	case _, running := <-o.prompts:
		if !running {
			o.t.Fatalf("a command failed in:\n%s", script)
		}
	case <-time.After(patience):
		o.t.Fatalf("this has not ended:\n%s", script)
	}
	return readFile(o.t, o.path("output"))
}

// reviewLogs fails the test if a process raced or panicked, and shows the logs of a test that has
// failed.
func (o *operator) reviewLogs() {
	paths, _ := filepath.Glob(o.path("*.log"))
	for _, path := range paths {
		log := readFile(o.t, path)
		if strings.Contains(log, "DATA RACE") || strings.Contains(log, "panic: ") {
			o.t.Error("a process raced or panicked")
		}
		if o.t.Failed() {
			o.t.Logf("%s:\n%s", filepath.Base(path), log)
		}
	}
}
