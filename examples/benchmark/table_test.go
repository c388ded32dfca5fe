package main

import (
	"encoding/xml"
	"io"
	"slices"
	"strings"
	"testing"
)

const someRows = "-rows=puts-512,proposals-512,grants-512,replace,graceful-stop"

var someResults = results{
	{"puts-512", "rate", subject}:               {90000, 100, 40000},
	{"puts-512", "rate", "etcd"}:                {10000, 10000, 10000},
	{"puts-512", "p99", subject}:                {0.06},
	{"puts-512", "p99", "etcd"}:                 {0.1},
	{"proposals-512", "rate", subject}:          {160},
	{"proposals-512", "rate", "dragonboat"}:     {100},
	{"proposals-512", "rate", "dragonboat-tan"}: {200},
	{"grants-512", "rate", subject}:             {5},
	{"replace", "time", subject}:                {0.1},
	{"replace", "time", "etcd"}:                 {5},
	{"replace", "time", "etcd-unchecked"}:       {0.125},
	{"graceful-stop", "write gap", subject}:     {0.01},
	{"graceful-stop", "write gap", "etcd"}:      {0.02},
	{"graceful-stop", "failed writes", subject}: {0, 1, 0},
}

func checkPrinted(t *testing.T, show func(io.Writer, options, results) error, wanted ...string) {
	t.Helper()
	var out strings.Builder
	if err := show(&out, mustParse(t, someRows), someResults); err != nil {
		t.Fatal(err)
	}
	table := strings.Join(strings.Fields(out.String()), " ")
	for _, want := range wanted {
		if !strings.Contains(table, want) {
			t.Errorf("the table lacks %q:\n%s", want, &out)
		}
	}
}

func TestTableShowsMediansRatiosAndVerdicts(t *testing.T) {
	checkPrinted(t, printTable,
		"quorate etcd etcd-unchecked dragonboat dragonboat-tan target",
		"rate 40,000/s 10,000/s (4.00×) - - - ≥ 4× etcd 4× etcd: met",
		"p99 60 ms 100 ms (0.60×) - - - ≤ 0.5× etcd 0.6× etcd: MISSED",
		"100/s (1.60×) 200/s (0.80×) ≥ 1.5× dragonboat 0.8× dragonboat-tan: MISSED",
		"rate 5/s - - - - ≥ 8× etcd not judged",
		"time 100 ms 5.00 s (0.02×) 125 ms (0.80×) - - ≤ 1× the best 0.8× etcd-unchecked: met",
		"write gap 10 ms 20 ms (0.50×) - - - ≤ 1× the best 0.5× etcd: met",
		"failed writes 1 - - - - none MISSED",
		"3 targets met and 3 missed.",
	)
}

func TestMarkdownHasTheBestOfEachLineInBold(t *testing.T) {
	checkPrinted(t, printMarkdown,
		"| | | quorate | etcd | etcd-unchecked | dragonboat | dragonboat-tan | target | | |---|---|---|---|---|---|---|---|---| ",
		"| puts, 512 writers | rate | **40,000/s** | 10,000/s | | | | ≥ 4× etcd | 4× etcd: met |",
		"| | p99 | **60 ms** | 100 ms |",
		"| rate | 160/s | | | 100/s | **200/s** |",
		"| rate | 5/s |",
	)
}

func TestChartHasBarsInProportionForEachPeersBestVariant(t *testing.T) {
	var chart struct {
		Panels []struct {
			Texts []string `xml:"text"`
			Bars  []struct {
				Width float64 `xml:"width,attr"`
			} `xml:"rect"`
		} `xml:"g"`
	}
	if err := xml.Unmarshal([]byte(drawChart(mustParse(t, someRows), someResults)), &chart); err != nil || len(chart.Panels) != 5 {
		t.Fatalf("the chart has %d panels, want 5: %v", len(chart.Panels), err)
	}
	if bars := chart.Panels[0].Bars; len(bars) != 2 || bars[0].Width != longestBar || bars[1].Width != longestBar/4 {
		t.Errorf("the bars for 40,000 and 10,000 are %v", bars)
	}
	for i, want := range map[int][]string{
		1: {"proposals to a map, 512 writers", "rate; more is better", subject, "160/s", "dragonboat-tan", "200/s"},
		3: {"replace a voter", "time; less is better", subject, "100 ms", "etcd-unchecked", "125 ms"},
	} {
		if got := chart.Panels[i].Texts; !slices.Equal(got, want) {
			t.Errorf("panel %d says %q, want %q", i, got, want)
		}
	}
}
