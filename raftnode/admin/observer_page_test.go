package admin_test

import (
	"fmt"
	"html"
	"net/url"
	"testing"

	"github.com/quorate/quorate/raftnode/admin"
	"github.com/quorate/quorate/raftnode/client"
	"github.com/quorate/quorate/raftnode/raftnodetest"
)

func TestObserversAreSearchedAndPaged(t *testing.T) {
	raftnodetest.Run(t, func(t *testing.T, c *raftnodetest.Cluster) {
		c.Found("a")
		for i := range 28 {
			must(t, c.Observer(fmt.Sprintf("web-%02d", i), func(config *client.Config) {
				config.Tags = map[string]string{"build": fmt.Sprint("á&b ", min(i, 1))}
			}).Ready(t.Context()))
		}
		h := admin.NewHandler(c.Node("a"))
		for link, want := range map[string]string{
			"": "1–25 of 28", "?page=2": "26–28 of 28", "?page=99999999999999999999": "26–28 of 28", "?page=-1": "1–25 of 28",
			"?page=last": "1–25 of 28", "?q=+wEB-1+": "1–10 of 10", "?q=nobody&page=7": "No observer matches",
		} {
			says(t, pageText(t, h, "/"+link), "28 live of 28", want)
		}

		follow := func(from, rel string) string {
			to, err := url.Parse(html.UnescapeString(matches(`rel="`+rel+`" href="(.*?)"`, answers(t, h, from, 200))[0]))
			must(t, err)
			return "/?" + to.RawQuery
		}
		second := follow("/?q="+url.QueryEscape("build=a&b 1"), "next")
		says(t, pageText(t, h, second), "26–27 of 27", "web-26", "web-27", "!web-25", "!Next")
		says(t, pageText(t, h, follow(second, "prev")), "1–25 of 27", "web-25", "!web-00", "!web-26", "!Previous")
	})
}
