package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
)

// The servers and the observers of the observers command run in processes of their
// own, which are this program again. Each prints a childReport once it is ready and
// for every question that it reads, and stops gracefully at the end of its input.
const childCommand = "observers-child"

func isChild(args []string) bool { return len(args) == 2 && args[0] == childCommand }

// childOrder says what a child is to be: a server, or else a fleet of observers.
type childOrder struct {
	Seeds      []string
	CPUProfile string

	Name, Dir, Listen string

	First, Count int
	TTL          time.Duration
}

type childQuestion struct{ Memory bool }

type childReport struct {
	CPU time.Duration
	// Live is a server's heap and stacks after a collection, and Resident is what
	// it had in all before that one. They cost CPU, and come only if asked for.
	Live, Resident float64
	// Following counts a fleet's observers by the address of their server, and
	// Jeopardies how many of their first sessions have ever ceased to be live.
	Following  map[string]int
	Jeopardies int
}

type child struct {
	cmd     *exec.Cmd
	input   io.WriteCloser
	reports *json.Decoder
}

// spawn starts a child, whose first report is left to be read.
func spawn(ctx context.Context, order childOrder) (*child, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(order)
	if err != nil {
		return nil, err
	}
	c := &child{cmd: exec.CommandContext(ctx, self, childCommand, string(encoded))} //nolint:gosec // It is this program.
	c.cmd.Stderr = os.Stderr
	if c.input, err = c.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	output, err := c.cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	c.reports = json.NewDecoder(output)
	return c, c.cmd.Start()
}

func (c *child) next() (r childReport, err error) {
	if err := c.reports.Decode(&r); err != nil {
		return r, fmt.Errorf("a child process has not reported: %w", err)
	}
	return r, nil
}

func (c *child) ask(q childQuestion) (childReport, error) {
	if err := json.NewEncoder(c.input).Encode(q); err != nil {
		return childReport{}, err
	}
	return c.next()
}

func (c *child) stop() error { return errors.Join(c.input.Close(), c.cmd.Wait()) }

// kill may be repeated, and may follow stop.
func (c *child) kill() {
	_ = c.cmd.Process.Kill()
	_ = c.cmd.Wait()
}

func runChildOrder(ctx context.Context, encoded string) error {
	var order childOrder
	if err := json.Unmarshal([]byte(encoded), &order); err != nil {
		return err
	}
	stopProfile, err := startCPUProfile(order.CPUProfile)
	if err != nil {
		return err
	}
	if order.Name == "" {
		return errors.Join(runFleet(ctx, order), stopProfile())
	}
	return errors.Join(runServer(ctx, order), stopProfile())
}

// answerQuestions reports until the end of standard input.
func answerQuestions(answer func(childQuestion) childReport) error {
	questions, reports := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for q := (childQuestion{}); ; {
		r := answer(q)
		r.CPU = cpuTime()
		if err := reports.Encode(r); err != nil {
			return err
		}
		if err := questions.Decode(&q); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

// cpuTime returns what this process has used, or zero on a system with no /proc.
func cpuTime() time.Duration {
	const tick = 10 * time.Millisecond
	stat, _ := os.ReadFile("/proc/self/stat")
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	var user, system int64
	if len(fields) > 12 {
		_, _ = fmt.Sscan(fields[11]+" "+fields[12], &user, &system)
	}
	return time.Duration(user+system) * tick
}

func runServer(ctx context.Context, order childOrder) error {
	n, err := raftnode.Start(ctx, raftnode.Config{
		Name: order.Name, Dir: order.Dir, Listen: order.Listen, Seeds: order.Seeds,
		Founders: strings.Split(nameList(founders), ","),
	})
	if err != nil {
		return err
	}
	if err = n.Ready(ctx); err == nil {
		err = answerQuestions(func(q childQuestion) (r childReport) {
			if q.Memory {
				r.Resident, r.Live = residentMemory("VmRSS"), liveHeap()
				var stats runtime.MemStats
				runtime.ReadMemStats(&stats)
				r.Live += float64(stats.StackInuse)
			}
			return r
		})
	}
	return errors.Join(err, n.Shutdown(ctx))
}

// joiningAtOnce is how many of a fleet's observers may be starting. A fleet stands
// for thousands of machines, and does not have their cores.
const joiningAtOnce = 128

// runFleet starts its observers, each with a connection of its own.
func runFleet(ctx context.Context, order childOrder) error {
	var (
		observers  = make([]*client.Client, order.Count)
		joining    errgroup.Group
		jeopardies atomic.Int64
	)
	debug.SetGCPercent(300) // It leaves more of the cores to the servers.
	joining.SetLimit(joiningAtOnce)
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for i := range observers {
		joining.Go(func() (err error) {
			if observers[i], err = startObserver(ctx, order.Seeds, fmt.Sprint("agent-", order.First+i), order.TTL); err != nil {
				return err
			}
			session, err := observers[i].Session(ctx)
			if err == nil {
				context.AfterFunc(session.Context(), func() { jeopardies.Add(1) })
			}
			return err
		})
	}
	if err := joining.Wait(); err != nil {
		return err
	}
	return answerQuestions(func(childQuestion) childReport {
		r := childReport{Following: map[string]int{}, Jeopardies: int(jeopardies.Load())}
		for _, o := range observers {
			r.Following[o.Status().Server]++
		}
		return r
	})
}

// startObserver returns an observer that is ready.
func startObserver(ctx context.Context, seeds []string, name string, ttl time.Duration) (*client.Client, error) {
	o, err := client.Connect(ctx, client.Config{
		Seeds: seeds, Name: name, TTL: ttl, Zone: "zone-a", Tags: map[string]string{"os": "linux", "service": "web", "host": name},
	})
	if err != nil {
		return nil, err
	}
	if err := o.Ready(ctx); err != nil {
		return nil, errors.Join(err, o.Close())
	}
	return o, nil
}
