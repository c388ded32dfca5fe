package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// family is the start of a script. It starts three processes: a plain child, a child in its
// own session, and an orphan. All three ignore the signals that ask a process to end.
const family = `
stubborn='trap "" HUP INT TERM; echo "pid $$;"; exec /bin/sleep 600 >/dev/null 2>&1'
/bin/sh -c "$stubborn" &
setsid /bin/sh -c "$stubborn" &
(setsid /bin/sh -c "$stubborn" &)
echo "pid $$; parent $PPID;"
`

// forever is the end of a script that runs until it is stopped.
const forever = `while :; do /bin/sleep 0.05; done`

// launch says how lock is started.
type launch struct {
	// terminal makes it a session leader on a pseudo-terminal, which is its standard
	// input, output and error. Otherwise it leads a process group.
	terminal bool
	// shell, if set, is run in its place by a shell with job control. "$@" is lock.
	shell string
	files []*os.File // Descriptors from 3 on.
	ttl   string
}

// lockRun is a lock command that runs a script.
type lockRun struct {
	*invocation
	pid      int // Of lock, or of the shell.
	keyboard io.Writer
}

func (c *cluster) hold(how launch, script string) lockRun {
	t := c.t
	t.Helper()
	line := []string{os.Args[0], "lock", "m", "--seeds", c.seeds(c.founders...), "--cluster", c.name, "--ttl", how.ttl, "--", "/bin/sh", "-c", script}
	if how.shell != "" {
		line = slices.Concat([]string{"/bin/sh", "-mc", how.shell, "sh"}, line)
	}
	h := lockRun{invocation: &invocation{t: t, args: line[1:], done: make(chan struct{})}}
	cmd := exec.Command(line[0], line[1:]...)
	cmd.Env = []string{"BE_QUORATE=" + keepStdin, "GORACE=atexit_sleep_ms=0", "PATH=" + os.Getenv("PATH")}
	cmd.ExtraFiles = how.files
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: !how.terminal, Setsid: how.terminal, Setctty: how.terminal}

	var screen, output *os.File
	var err error
	if how.terminal {
		screen, output = openTerminal(t)
		cmd.Stdin, h.keyboard = output, screen
	} else {
		screen, output, err = os.Pipe()
		succeed(t, err)
		h.keyboard, err = cmd.StdinPipe()
		succeed(t, err)
	}
	cmd.Stdout, cmd.Stderr = output, output
	succeed(t, cmd.Start())
	succeed(t, output.Close())
	h.pid, h.signal = cmd.Process.Pid, func(s os.Signal) { _ = cmd.Process.Signal(s) }
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		_, _ = io.Copy(&h.stdout, screen)
	}()
	go func() {
		defer close(h.done)
		_ = cmd.Wait()
		h.code = cmd.ProcessState.ExitCode()
	}()
	t.Cleanup(func() {
		h.kill()
		_ = screen.Close()
		if <-copied; t.Failed() || strings.Contains(h.stdout.String(), "DATA RACE") {
			t.Errorf("the holder wrote:\n%s", &h.stdout)
		}
	})
	return h
}

func succeed(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openTerminal(t *testing.T) (master, slave *os.File) {
	t.Helper()
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	succeed(t, err)
	succeed(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(fd, unix.TIOCGPTN)
	succeed(t, err)
	slave, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	succeed(t, err)
	return os.NewFile(uintptr(fd), "ptmx"), slave
}

func (h lockRun) types(keys string) {
	h.t.Helper()
	_, err := io.WriteString(h.keyboard, keys)
	succeed(h.t, err)
}

// displays waits for text, which may come after the process has exited.
func (h lockRun) displays(text string) {
	h.t.Helper()
	eventually(h.t, strconv.Quote(text), func() bool { return strings.Contains(h.stdout.String(), text) })
}

// pids waits for the script to write n process IDs under a label.
func (h lockRun) pids(label string, n int) (pids []int) {
	h.t.Helper()
	pattern := regexp.MustCompile(label + ` (\d+);`)
	var found [][]string
	eventually(h.t, "the job to start", func() bool {
		found = pattern.FindAllStringSubmatch(h.stdout.String(), -1)
		return len(found) == n
	})
	for _, match := range found {
		pid, err := strconv.Atoi(match[1])
		succeed(h.t, err)
		p, err := os.FindProcess(pid) // The handle cannot reach a later process with this ID.
		succeed(h.t, err)
		h.t.Cleanup(func() { _ = p.Kill() })
		pids = append(pids, pid)
	}
	return pids
}

// survivors returns a script that names those of the processes that have not exited.
func survivors(pids []int) string {
	return `for p in ` + strings.Trim(fmt.Sprint(pids), "[]") + `; do
		{ read -r _ _ state _ </proc/$p/stat; } 2>/dev/null && [ $state != Z ] && echo "$p runs on"; done; :`
}

func TestLockLeavesNothingOfItsJobForTheNextHolderToMeet(t *testing.T) {
	t.Parallel()
	const stopsAndResumes = `; echo stopped; read _; fg; exit $?`
	kill := func(h lockRun, pid int, s syscall.Signal) { succeed(h.t, syscall.Kill(pid, s)) }
	signal := func(s syscall.Signal) func(lockRun) { return func(h lockRun) { h.signal(s) } }
	signalGroup := func(s syscall.Signal) func(lockRun) { return func(h lockRun) { kill(h, -h.pid, s) } }
	typing := func(keys string) func(lockRun) { return func(h lockRun) { h.types(keys) } }
	terminal := launch{terminal: true}
	cases := map[string]struct {
		launch
		script     string
		act, after func(lockRun)
		code       int
	}{
		"SIGKILL":                            {script: forever, act: signal(syscall.SIGKILL), code: -1},
		"SIGKILL to the group":               {script: forever, act: signalGroup(syscall.SIGKILL), code: -1},
		"SIGKILL to the group at a terminal": {launch: terminal, script: forever, act: signalGroup(syscall.SIGKILL), code: -1},
		"SIGKILL to the job's parent":        {script: forever, act: func(h lockRun) { kill(h, h.pids("parent", 1)[0], syscall.SIGKILL) }, code: 1},
		"SIGSTOP":                            {script: `trap '' TERM; ` + forever, act: signal(syscall.SIGSTOP), after: signal(syscall.SIGCONT), code: 1},
		"SIGSTOP to the group at a terminal": {launch: terminal, script: forever, act: signalGroup(syscall.SIGSTOP), after: signal(syscall.SIGCONT), code: 1},
		"Ctrl-Z":                             {launch: launch{terminal: true, shell: `"$@"` + stopsAndResumes}, script: forever, act: typing("\x1a"), after: typing("\n"), code: 1},
		"Ctrl-Z with no terminal as input":   {launch: launch{terminal: true, shell: `"$@" </dev/null` + stopsAndResumes}, script: forever, act: typing("\x1a"), after: typing("\n"), code: 1},
		"Ctrl-C":                             {launch: terminal, script: forever, act: typing("\x03"), code: 128 + 2},
		"SIGTERM at a terminal":              {launch: terminal, script: forever, act: signal(syscall.SIGTERM), code: 128 + 15},
		"the job exits":                      {script: `read _; exit 5`, act: typing("\n"), code: 5},
		"the job exits at a terminal":        {launch: terminal, script: `read _; exit 5`, act: typing("\n"), code: 5},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, "a")
			tc.ttl = "3s"
			h := c.hold(tc.launch, family+tc.script)
			next := c.lock(survivors(h.pids("pid", 4)))
			eventually(t, "the next to queue", func() bool { return len(c.queue()) == 2 })
			tc.act(h)
			next.exits(0).prints("")
			if tc.after != nil {
				tc.after(h)
			}
			h.exits(tc.code)
		})
	}
}

func TestLockKeepsAnInteractiveJobWorking(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a")
	const echoes = `echo ready; read a; echo "got $a"; read b </dev/tty; echo "got $b"; trap 'exit 9' INT; echo trapped; ` + forever
	for _, shell := range []string{`"$@"; echo stopped; fg; exit $?`, ""} {
		h := c.hold(launch{terminal: true, shell: shell, ttl: "1h"}, echoes)
		h.displays("ready")
		h.types("one\n")
		h.displays("got one")
		// With no shell that could resume it, the kernel ignores Ctrl-Z.
		if h.types("\x1a"); shell != "" {
			h.displays("stopped")
		}
		h.types("two\n")
		h.displays("got two")
		h.displays("trapped")
		h.types("\x03")
		h.exits(9)
	}
}

func TestLockPassesOnInheritedDescriptorsAndNoneOfItsOwn(t *testing.T) {
	t.Parallel()
	null, err := os.Open(os.DevNull)
	succeed(t, err)
	defer null.Close()
	const script = `for n in $(seq 0 40); do [ -e /proc/$$/fd/$n ] && printf '%s ' $n; done; echo end`
	direct := exec.Command("/bin/sh", "-c", script)
	direct.ExtraFiles = []*os.File{null, null, nil, null}
	want, err := direct.Output()
	succeed(t, err)
	h := newCluster(t, "a").hold(launch{files: direct.ExtraFiles, ttl: "1h"}, script)
	if h.displays("end\n"); h.stdout.String() != string(want) {
		t.Errorf("the job has the descriptors %swant %s", &h.stdout, want)
	}
	h.exits(0)
}

func TestLockKeepsAJobPastItsTTLAndAsksAllOfItToEnd(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a")
	h := c.hold(launch{ttl: "2s"}, `trap : TERM
		setsid /bin/sh -c 'trap "echo asked; exit" TERM; echo "pid $$;"; /bin/sleep 3; echo renewed; `+forever+`' &
		wait; wait`)
	h.pids("pid", 1)
	h.displays("renewed")
	h.signal(syscall.SIGSTOP)
	h.displays("asked")
	h.signal(syscall.SIGCONT)
	h.exits(1)
	h.displays("the lock is in doubt")
}

func TestLockSparesAChildThatItHadBeforeItsJob(t *testing.T) {
	t.Parallel()
	h := newCluster(t, "a").hold(launch{shell: `/bin/sleep 600 & echo "unrelated $!;"; exec "$@"`, terminal: true, ttl: "1h"}, family+forever)
	unrelated, job := h.pids("unrelated", 1), h.pids("pid", 4)
	succeed(t, syscall.Kill(h.pids("parent", 1)[0], syscall.SIGKILL))
	h.exits(1)
	h.displays("its supervisor died")
	left, err := exec.Command("/bin/sh", "-c", survivors(append(job, unrelated...))).Output()
	if want := fmt.Sprintln(unrelated[0], "runs on"); err != nil || string(left) != want {
		t.Errorf("got %q, %v; want %q", left, err, want)
	}
}

func TestLockSupervisorIsNotNamedLikeLockOrItsJob(t *testing.T) {
	t.Parallel()
	h := newCluster(t, "a").hold(launch{ttl: "1h"}, `echo "parent $PPID;"; read _`)
	pid := h.pids("parent", 1)[0]
	for _, file := range []string{"comm", "cmdline"} {
		name, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
		if succeed(t, err); regexp.MustCompile("quorate|echo").Match(name) {
			t.Errorf("killing by name would take the supervisor too: its %s is %q", file, name)
		}
	}
}

func TestLockReportsAJobThatTheKernelCannotRun(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a")
	for text, code := range map[string]int{"not a program": 126, "#!/no/such/interpreter\n": 127} {
		path := filepath.Join(t.TempDir(), "job")
		// A process that is forked while the file is open for writing would keep it busy.
		succeed(t, exec.Command("/bin/sh", "-c", `printf %s "$1" >"$0" && chmod +x "$0"`, path, text).Run())
		c.run("lock", "m", "--", path).exits(code, path)
	}
	c.ok("list").prints("[]")
}

func TestProcessNameCannotPassForItsStatus(t *testing.T) {
	got, err := parseStat(7, []byte("7 (a) Z 1 (\n) S 42 7 7 0 -1 4194304 1 0 0 0 0 0 0 0 20 0 1 0 999 0 0\n"))
	if want := (processStat{processID{7, "999"}, 42, false}); err != nil || got != want {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
}
