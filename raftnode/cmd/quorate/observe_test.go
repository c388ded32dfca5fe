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
	second := observe("Win-App02").says("msg=registered")
	second.signal(syscall.SIGTERM)
	second.exits(0)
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

func TestObserverDeletesTheKeysThatItNoLongerRegisters(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a")
	observe := func(key string) *invocation {
		return spawn(t, "observe", "--seeds", c.seeds("a"), "--name", "o", "--ttl", "10m", "--register", "svc/kept=1", "--register", key+"=1")
	}
	first := observe("svc/old").says("key=svc/old")
	held := c.ok("get", "svc/kept").field("lease")
	c.ok("put", "sidecar", "1", "--lease", held)
	first.signal(syscall.SIGTERM)
	first.exits(0)

	observe("svc/new").says("msg=unregistered")
	c.run("get", "svc/old").exits(3)
	for _, key := range []string{"svc/kept", "svc/new", "sidecar"} {
		c.ok("get", key).prints(`{"lease": "` + held + `"}`)
	}
}

func TestObserverThatWasKilledIsResumedOnceItsSessionHasRunOut(t *testing.T) {
	t.Parallel()
	c := newCluster(t, "a")
	args := []string{"observe", "--seeds", c.seeds("a"), "--name", "o", "--ttl", "4s", "--register", "svc/o=1"}
	first := spawn(t, args...).says("msg=registered")
	held := c.ok("get", "svc/o").field("lease")
	first.kill()
	spawn(t, args...).says("resumed=true", "msg=registered")
	c.ok("get", "svc/o").prints(`{"lease": "` + held + `"}`)
}
