package admin

import (
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/quorate/quorate/internal/compat"
	"github.com/quorate/quorate/raftnode"
	"github.com/quorate/quorate/raftnode/client"
)

// The JSON of /status is that of "quorate status --json", which the command's listing
// covers.
func TestEachRouteAndMetricKeepsItsPromise(t *testing.T) {
	var facts []string
	list := func(who string, handler http.Handler, collector prometheus.Collector) {
		paths, _ := handler.(routes)
		for path := range paths {
			facts = append(facts, who+": GET /"+path)
		}

		descs := make(chan *prometheus.Desc, 1000)
		collector.Describe(descs)
		close(descs)
		for desc := range descs {
			// A Desc exposes its name and labels only through String.
			parts := regexp.MustCompile(`fqName: "(\w+)".*variableLabels: .(.*).\}$`).FindStringSubmatch(desc.String())
			if parts == nil {
				t.Fatalf("cannot read %v", desc)
			}
			facts = append(facts, who+": metric "+parts[1])
			for _, label := range regexp.MustCompile(`\w+`).FindAllString(strings.ReplaceAll(parts[2], "<nil>", ""), -1) {
				facts = append(facts, who+": metric "+parts[1]+" has the label "+label)
			}
		}
	}
	node, observer := new(raftnode.Node), new(client.Client)
	list("node", NewHandler(node), NewCollector(node))
	list("observer", NewObserverHandler(observer), NewObserverCollector(observer))
	compat.Check(t, "testdata/promised.txt", facts)
}
