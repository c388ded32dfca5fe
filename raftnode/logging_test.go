package raftnode_test

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
)

// troubledLog is a transcript that calls before ahead of each write.
type troubledLog struct {
	transcript
	before func()
}

func (l *troubledLog) Write(p []byte) (int, error) {
	l.before()
	return l.transcript.Write(p)
}

func (l *troubledLog) logger() *slog.Logger { return slog.New(slog.NewTextHandler(l, nil)) }

func TestNodeAndObserverWorkAndCloseWhileTheirLoggersBlock(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		release := make(chan struct{})
		defer close(release)
		log := &troubledLog{before: func() { <-release }}
		node := c.Start("a", func(config *raftnode.Config) { config.Seeds, config.Logger = nil, log.logger() })
		c.Ready("a")
		c.join("b")
		observer := c.observe("web", func(config *client.Config) { config.Logger = log.logger() })
		c.register(observer, "k")
		time.Sleep(3 * time.Second)
		wantWords(t, node.Status().Warning, "the log output has been blocked")
		check(t, observer.Close())
		check(t, node.Close())
	})
}

func TestLinesOnWhichALoggerPanicsAreCountedAndReported(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		works := time.Now().Add(10 * time.Second)
		log := &troubledLog{before: func() {
			if time.Now().Before(works) {
				panic("broken")
			}
		}}
		node := c.Start("a", func(config *raftnode.Config) { config.Seeds, config.Logger = nil, log.logger() })
		observer := c.observe("web", func(config *client.Config) { config.Logger = log.logger() })
		time.Sleep(time.Until(works) + ms)
		status, err := observer.NodeStatus(c.ctx)
		if check(t, err); status.DroppedLogLines == 0 || observer.Status().DroppedLogLines == 0 {
			t.Fatalf("the node counts %d dropped lines, and the observer %d", status.DroppedLogLines, observer.Status().DroppedLogLines)
		}
		check(t, node.Close())
		wantWords(t, log.String(), fmt.Sprintln("", fmt.Sprint("dropped=", status.DroppedLogLines)), "msg=stopped")
	})
}

func TestSlowLoggerHasTheLastLineWhenTheNodeIsDone(t *testing.T) {
	run(t, func(t *testing.T, c cluster) {
		log := &troubledLog{before: func() { time.Sleep(300 * ms) }}
		node := c.Start("a", func(config *raftnode.Config) { config.Seeds, config.Logger = nil, log.logger() })
		c.Ready("a")
		check(t, node.Close())
		if !strings.HasSuffix(log.String(), "msg=stopped node=a\n") || node.Status().DroppedLogLines != 0 {
			t.Fatalf("the log is:\n%s", log)
		}
	})
}
