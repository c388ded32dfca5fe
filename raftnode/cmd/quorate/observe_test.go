//go:build unix

package main

import (
	"syscall"
	"testing"
)

func TestObserverKeepsItsKeysThroughRestartsUntilItIsRemoved(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a")
	observe := func(name string, flags ...string) *invocation {
		return spawn(t, append([]string{
			"observe", "--seeds", c.seeds("a"), "--name", name, "--ttl", "10m", "--tag", "os=windows", "--register", "svc/win=10.0.0.7:80",
		}, flags...)...)
	}
	first := observe("WIN-APP02").says("msg=registered")
	held := c.ok("get", "svc/win").prints(`{"value": "10.0.0.7:80"}`).field("lease")
	c.ok("members", "--role", "observer").prints(`{"members": [{"name": "WIN-APP02", "id": "<string>", "role": "observer",
		"address": "", "healthy": true, "tags": {"os": "windows"}, "lag": null, "lease": "` + held + `"}]}`)
	c.ok("members", "--role", "voter").prints(`{"members": [{"name": "a"}]}`)

	first.signal(syscall.SIGTERM)
	first.exits(0)
	c.ok("get", "svc/win")
	observe("Win-App02").says("msg=registered").kill()
	last := observe("win-app02").says("resumed=true", "msg=registered")
	c.ok("get", "svc/win").prints(`{"lease": "` + held + `"}`)
	c.plain("members").shows("win-app02", "observer")

	c.ok("remove", "WIN-app02", "--reason", "scrapped").prints(`{"state": "done"}`)
	c.run("get", "svc/win").exits(3)
	last.exits(4, "scrapped")

	leaver := observe("other", "--leave").says("msg=registered")
	leaver.signal(syscall.SIGINT)
	leaver.exits(0)
	c.ok("members", "--role", "observer").prints(`{"members": []}`)

	observe("A").exits(1, "cannot take the name of the server")
	c.run("observe").exits(2, "--name")
	c.run("observe", "--name", "o", "--ttl", "1ms").exits(2, "TTL of 1ms")
}
