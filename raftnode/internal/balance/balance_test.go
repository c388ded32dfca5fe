package balance

import (
	"testing"
	"time"
)

// server is a Balancer with a clock. Its observers are numbered from zero.
type server struct {
	Balancer[int]
	now time.Time
}

func newServer(observers int, movable bool) *server {
	s := &server{now: time.Unix(1, 0)}
	for i := range observers {
		s.Add(s.now, i, movable)
	}
	return s
}

// run makes rounds for d, and returns how many observers it asked in all and in the largest round.
func (s *server) run(d time.Duration, share int, leave bool) (all, most int) {
	for range d / Period {
		ask := s.Round(s.now, share)
		all, most, s.now = all+len(ask), max(most, len(ask)), s.now.Add(Period)
		for _, key := range ask {
			if leave {
				s.Remove(key)
			}
		}
	}
	return all, most
}

func TestSurplusIsMovedGraduallyAndNoMore(t *testing.T) {
	for _, c := range []struct{ observers, share, asked, most int }{
		{12, 4, 8, 1}, {1000, 334, 666, 9}, {5000, 3334, 1666, 50}, {1020, 1000, 0, 0}, {1021, 1000, 21, 21}, {3, 4, 0, 0},
	} {
		s := newServer(c.observers, true)
		if early, _ := s.run(settleTime, c.share, true); early > 0 {
			t.Errorf("%+v: %d were asked before the spread had settled", c, early)
		}
		if asked, most := s.run(time.Minute, c.share, true); asked != c.asked || most != c.most {
			t.Errorf("%+v: %d were asked, and %d in one round", c, asked, most)
		}
	}
}

func TestObserversThatStayAreAskedFewAtATimeAndEverLessOften(t *testing.T) {
	if asked, _ := newServer(5000, true).run(settleTime+moveTime, 2000, false); asked != maxMoving {
		t.Errorf("%d were asked while none had finished moving", asked)
	}
	s := newServer(10, true)
	s.run(10*time.Minute, 5, false)
	if asked, _ := s.run(maxPause, 5, false); asked != 10 {
		t.Errorf("ten observers were asked %d times in %v", asked, maxPause)
	}
	if asked, _ := newServer(10, false).run(time.Minute, 5, false); asked != 0 {
		t.Errorf("observers that cannot move were asked %d times", asked)
	}
}
