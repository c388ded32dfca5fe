package admin_test

import (
	"strings"
	"testing"

	"github.com/quorate/quorate/internal/buildinfo"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/admin"
	"github.com/quorate/quorate/raftnode/client"
	"github.com/quorate/quorate/raftnode/raftnodetest"
)

// shopAt is a machine that has nothing but a version.
type shopAt int

func (shopAt) Apply(raftnode.Tx, []byte) ([]byte, error) { return nil, nil }
func (s shopAt) Version() (string, int)                  { return "shop", int(s) }

func TestThePageAndTheMetricsFollowAnUpgrade(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		const markup = `<img class=injected>v2`
		start := func(host, build string, machine shopAt) {
			c.Start(host, func(config *raftnode.Config) {
				config.Founders, config.Build, config.Machine = []string{"a", "b"}, build, machine
			})
		}
		start("a", markup, 2)
		start("b", "v1", 1)
		c.Ready("a", "b")
		web := c.Observer("web", func(config *client.Config) { config.Build = "w9" })
		must(t, web.Ready(t.Context()))
		c.Ready("a")
		a, h, library := c.Node("a"), admin.NewHandler(c.Node("a")), buildinfo.Own("").Library

		c.Stop("b")
		says(t, pageText(t, h, "/?q=W9"), `runs protocol 2, and the machine "shop" at version 1`, "a "+markup+" "+library+" 2 shop, version 2",
			"b v1 "+library+" 2 shop, version 1", "version 2 is held back by b.", "!raise-version", "w9 2", "1–1 of 1")
		says(t, pageText(t, h, "/?q=quorate"), "No observer matches")
		if strings.Contains(answers(t, h, "/", 200), markup) {
			t.Error("the page has a build as markup")
		}
		reports(t, a, map[string]float64{
			"cluster_protocol_version": 2, "cluster_machine_version": 1, `member_protocol_version{member="b"}`: 2,
			`member_machine_version{member="a"}`: 2, `member_machine_version{member="b"}`: 1,
			`member_build_info{build_version="v1",library_version="` + library + `",member="b",state_machine="shop"}`: 1,
			`build_info{build_version="` + markup + `",library_version="` + library + `"}`:                            1,
		})
		answers(t, admin.NewObserverHandler(web), "/metrics", 200, `quorate_observer_build_info{build_version="w9"`)

		start("b", markup, 2)
		c.Ready("b", "a")
		says(t, pageText(t, h, "/"), "a, b "+markup, "quorate raise-version 2", "!held back")
		must(t, a.RaiseVersion(t.Context(), 2))
		says(t, pageText(t, h, "/"), `the machine "shop" at version 2`, "!raise-version")
		reports(t, a, map[string]float64{"cluster_machine_version": 2})
	})
}
