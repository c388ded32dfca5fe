package admin

import (
	"slices"
	"testing"
	"time"

	"github.com/quorate/quorate/membership"
	"github.com/quorate/quorate/membership/membersvc"
	"github.com/quorate/quorate/raftnode/internal/vitals"
)

func TestAZoneIsVitalIfTheRestHoldNoHealthyMajority(t *testing.T) {
	for _, test := range []struct{ healthy, unhealthy, want []string }{
		{healthy: []string{"a", "b", "c"}},
		{healthy: []string{"", "", ""}},
		{healthy: []string{"a", "a", "b"}, want: []string{"a"}},
		{healthy: []string{"a", "a", "b", "b", "c"}},
		{healthy: []string{"a", "a", "b", "c"}, unhealthy: []string{"b"}, want: []string{"a"}},
	} {
		var o overview
		for i, zone := range slices.Concat(test.healthy, test.unhealthy) {
			o.Servers = append(o.Servers, membersvc.Server{Member: membership.Member{Role: membership.Voter, Zone: zone, Healthy: i < len(test.healthy)}})
		}
		if got := o.vitalZones(); !slices.Equal(got, test.want) {
			t.Errorf("%+v: the vital zones are %q", test, got)
		}
	}
}

func TestChartsShowTheLastTenMinutes(t *testing.T) {
	var record vitals.Record
	start := time.Now()
	for i := range 21 {
		record.Add(vitals.Sample{
			At: start.Add(time.Duration(i) * 200 * time.Second), LiveLeases: 1000 * i, OverdueLeases: 20 - i,
			Proposals: uint64(100 * i), ProposalSeconds: 0.25 * float64(i),
		}, nil)
	}
	var o overview
	o.History = record.History()
	for i, want := range []chart{
		{Latest: "20k", Top: "20k", Points: "0.0,10.0 50.0,5.0 100.0,0.0 "},
		{Latest: "0", Top: "2", Points: "0.0,0.0 50.0,50.0 100.0,100.0 "},
		{Latest: "0.5", Top: "1", Points: "0.0,50.0 50.0,50.0 100.0,50.0 "},
		{Latest: "2.5", Top: "5", Points: "0.0,50.0 50.0,50.0 100.0,50.0 "},
	} {
		got := o.Charts()[i]
		if want.Title, want.Unit, want.Span = got.Title, got.Unit, 400*time.Second; got != want {
			t.Errorf("got  %+v\nwant %+v", got, want)
		}
	}
}

func TestNoLatencyIsShownWhileNoCommandEnds(t *testing.T) {
	var o overview
	for i, ended := range []uint64{0, 5, 5} {
		o.History = append(o.History, vitals.Sample{At: time.Unix(int64(i), 0), Proposals: ended, ProposalSeconds: float64(ended)})
	}
	if got := o.Charts()[3]; got.Latest != "–" || got.Top != "1k" {
		t.Errorf("the chart is %+v", got)
	}
}

func TestFiguresHaveThreeDigitsAndNoExponent(t *testing.T) {
	for v, want := range map[float64]string{0: "0", 0.00001: "0", 0.126: "0.13", 12.34: "12.3", 999: "999", 999.7: "1k", 999_800: "1M", 50e6: "50M"} {
		if got := figure(v); got != want {
			t.Errorf("%v is written %s, not %s", v, got, want)
		}
	}
}
