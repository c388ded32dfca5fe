package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
)

func main() {
	superviseIfAsked()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal then kills the process.
	// A write to a closed pipe then fails, and does not kill the process. Unlike an ignored signal, a
	// handled one is not inherited by the command that "quorate lock" runs.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	os.Exit(run(ctx, os.Args[1:], process{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, env: readEnvironment(os.Environ())}))
}
