package core

import (
	"context"
	"fmt"
	"log/slog"
)

// raftLogger is Raft's logger. Raft logs every vote and probe by seat number, while the node logs
// what matters by name, so all of Raft's lines are at debug level. A fatal error of Raft's becomes
// a panic, which stops only the replica.
type raftLogger struct{ log *slog.Logger }

func (l raftLogger) printf(format string, v ...any) {
	if l.log.Enabled(context.Background(), slog.LevelDebug) {
		l.log.Debug("raft: " + fmt.Sprintf(format, v...))
	}
}

func (raftLogger) Debug(...any)          {}
func (raftLogger) Debugf(string, ...any) {}

func (l raftLogger) Info(v ...any)                    { l.printf("%s", fmt.Sprint(v...)) }
func (l raftLogger) Infof(format string, v ...any)    { l.printf(format, v...) }
func (l raftLogger) Warning(v ...any)                 { l.Info(v...) }
func (l raftLogger) Warningf(format string, v ...any) { l.printf(format, v...) }
func (l raftLogger) Error(v ...any)                   { l.Info(v...) }
func (l raftLogger) Errorf(format string, v ...any)   { l.printf(format, v...) }

func (l raftLogger) Fatal(v ...any)                 { l.Panic(v...) }
func (l raftLogger) Fatalf(format string, v ...any) { l.Panicf(format, v...) }
func (raftLogger) Panic(v ...any)                   { panic(fmt.Sprint(v...)) }
func (raftLogger) Panicf(format string, v ...any)   { panic(fmt.Sprintf(format, v...)) }
