package membersvc

import (
	"testing"
	"time"

	"github.com/quorate/quorate/internal/bubble"
	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/rsm/rsmtest"
	"github.com/quorate/quorate/internal/wire"
)

const graceTTL = 10 * time.Second

// graceStory is a cluster whose observers renew only when told to.
type graceStory struct {
	*cluster
	began time.Time
	joins map[string]*wire.ObserverJoin
	// downAt is when each observer was found to be down, since the story began.
	downAt map[string]time.Duration
}

func tellGraceStory(t *testing.T, protocol uint32, tell func(s *graceStory), wantDownAt map[string]int) {
	bubble.Run(t, func(t *testing.T) {
		s := &graceStory{newCluster(t, "a", "b", "c"), time.Now(), map[string]*wire.ObserverJoin{}, map[string]time.Duration{}}
		s.log.Commit(rsmtest.Step{Service: rsm.Core, Apply: func(tx *rsm.Tx) ([]byte, error) {
			writeRecord(tx, rsm.VersionsKey, &wire.Versions{Protocol: protocol})
			return nil, nil
		}})
		for name := range wantDownAt {
			s.joins[name] = newJoin(name)
			s.joins[name].Ttl = int64(graceTTL)
			s.observer(s.joins[name])
		}
		s.pass(time.Second)
		tell(s)
		s.pass(time.Minute)
		for name, want := range wantDownAt {
			if got := s.downAt[name]; got != time.Duration(want)*time.Second {
				t.Errorf("%s went down after %v, want %v", name, got, time.Duration(want)*time.Second)
			}
		}
		if counts := s.leases.Counts(); counts.Total != 0 || counts.Overdue != 0 {
			t.Errorf("the leases are %+v at the end", counts)
		}
	})
}

// pass lets time pass, and reaps every second.
func (s *graceStory) pass(d time.Duration) {
	for range d / time.Second {
		time.Sleep(time.Second)
		s.log.Commit(s.log.Step(rsm.Command{Service: rsm.Leases, Body: rsm.Encode(&wire.LeaseCommand{Kind: wire.LeaseCommand_KIND_TICK})}))
		s.log.Commit(s.log.Step(rsm.Command{Service: rsm.Leases, Body: rsm.Encode(&wire.LeaseCommand{Kind: wire.LeaseCommand_KIND_REAP, Ids: []uint64{1, 2, 3}})}))
		for name := range s.joins {
			if s.downAt[name] == 0 && !s.service.observers.byKey[name].up() {
				s.downAt[name] = time.Since(s.began)
			}
		}
	}
}

func (s *graceStory) shutDown() { s.must(s.log.Commit(s.log.Step(DepartureCommand()))[0].Err) }

func (s *graceStory) renew(name string) {
	s.send(&wire.ObserverCommand{Kind: &wire.ObserverCommand_Renew{Renew: processOf(s.joins[name])}})
}

// The times are in seconds. Each story begins one second after the observers have joined.
type downTimes = map[string]int

func TestShutdownExtendsTheLeaseOfAnObserverThatHasNotClosed(t *testing.T) {
	tellGraceStory(t, 2, func(s *graceStory) {
		s.send(&wire.ObserverCommand{Kind: &wire.ObserverCommand_Release{Release: processOf(s.joins["closed"])}})
		s.shutDown()
	}, downTimes{"dead": 41, "closed": 10})
}

func TestNoLeaseIsExtendedAtProtocolOne(t *testing.T) {
	tellGraceStory(t, 1, (*graceStory).shutDown, downTimes{"dead": 10})
}

func TestGraceLastsWhileLateObserversComeBack(t *testing.T) {
	tellGraceStory(t, 2, func(s *graceStory) {
		s.shutDown()
		s.pass(39 * time.Second)
		s.renew("first")
		s.pass(39 * time.Second)
		s.renew("second")
	}, downTimes{"first": 119, "second": 119, "dead": 119})
}

func TestRenewalOfAnOverdueLeaseNeedNotWaitForTheReaperToExtendIt(t *testing.T) {
	tellGraceStory(t, 2, func(s *graceStory) {
		s.shutDown()
		time.Sleep(20 * time.Second)
		s.renew("late")
	}, downTimes{"late": 61})
}

func TestLaterShutdownsDoNotKeepADeadObserverUp(t *testing.T) {
	tellGraceStory(t, 2, func(s *graceStory) {
		for range 4 {
			s.shutDown()
			s.pass(20 * time.Second)
		}
	}, downTimes{"dead": 41})
}

func TestObserverThatIsAlwaysLateDoesNotKeepADeadOneUp(t *testing.T) {
	tellGraceStory(t, 2, func(s *graceStory) {
		s.shutDown()
		for range 8 {
			s.pass(20 * time.Second)
			s.renew("late")
		}
	}, downTimes{"late": 81, "dead": 81})
}

func TestNoLeaseIsExtendedForMoreThanAnHour(t *testing.T) {
	o := observer{&wire.ObserverRecord{ExtendedFor: 1, HolderDeadline: int64(graceTTL)}}
	if end := (grace{1, rsm.Time(2 * time.Hour)}).endFor(o, graceTTL); end != rsm.Time(graceTTL+time.Hour) {
		t.Errorf("it is extended until %v", time.Duration(end))
	}
}

func TestExtensionDoesNotDelayTheNextProcessOfACrashedObserver(t *testing.T) {
	tellGraceStory(t, 2, func(s *graceStory) {
		s.shutDown()
		s.pass(10 * time.Second)
		next := newJoin("o")
		next.Probe = s.observer(next).GetProbe()
		s.pass(time.Second)
		if got := s.observer(next); !got.GetResumed() {
			s.t.Errorf("the next process got %v", got)
		}
	}, downTimes{"o": 41})
}
