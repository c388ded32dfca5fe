package sim

import (
	"reflect"
	"slices"
	"testing"
)

// shrink returns the simplest story that it can find for which fails is true, as it is for s.
//
// It tries one simplification at a time, and keeps it if the run still fails. Any change moves the
// timing of what follows, so each candidate is tried under several seeds.
func shrink(s story, fails func(story) bool) story {
	k := shrinker{best: s, fails: fails, runsLeft: maxShrinkRuns}
	for _, seeds := range []uint64{1, 4, 16} {
		k.seeds = seeds
		for k.improved = true; k.improved; {
			k.improved = false
			k.dropSteps()
			k.simplifySettings()
			k.simplifySteps()
		}
	}
	return k.best
}

// maxShrinkRuns bounds the work. It is a number of runs, so that the result is the same on any machine.
const maxShrinkRuns = 3000

type shrinker struct {
	best     story
	fails    func(story) bool
	seeds    uint64
	runsLeft int
	improved bool
}

// try keeps a change to the best story, if that still fails.
func (k *shrinker) try(change func(*story)) {
	s := k.best
	s.Steps = slices.Clone(s.Steps)
	if change(&s); reflect.DeepEqual(s, k.best) || s.validate() != nil {
		return
	}
	for i := uint64(0); i < k.seeds && k.runsLeft > 0; i, s.Seed = i+1, s.Seed+1 {
		k.runsLeft--
		if k.fails(s) {
			k.best, k.improved = s, true
			return
		}
	}
}

// dropSteps takes out runs of steps, from long ones down to single steps.
func (k *shrinker) dropSteps() {
	for size := len(k.best.Steps); size > 0; size /= 2 {
		for end := len(k.best.Steps); end > 0; end -= size {
			k.try(func(s *story) { s.Steps = slices.Delete(s.Steps, max(end-size, 0), end) })
		}
	}
}

func (k *shrinker) simplifySettings() {
	for i := range reflect.TypeFor[settings]().NumField() {
		k.try(func(s *story) { reflect.ValueOf(&s.Settings).Elem().Field(i).SetZero() })
	}
	for founders := 1; founders < k.best.Settings.Founders; founders++ {
		k.try(func(s *story) { s.Settings.Founders = founders })
	}
	k.try(func(s *story) { s.Until = (s.Until / 2).Truncate(100 * ms) })
	k.try(func(s *story) { s.Until = s.Until.Truncate(100 * ms) })
}

func (k *shrinker) simplifySteps() {
	for i := range k.best.Steps {
		k.try(func(s *story) { s.Steps[i].When, s.Steps[i].Skip = "", 0 })
		k.try(func(s *story) { s.Steps[i].Skip = 0 })
		k.try(func(s *story) { s.Steps[i].Times, s.Steps[i].Every = 0, 0 })
		k.try(func(s *story) { s.Steps[i].Times = min(s.Steps[i].Times, 2) })
		k.try(func(s *story) { s.Steps[i].For = 0 })
		k.try(func(s *story) { s.Steps[i].Cuts = "" })
		k.try(func(s *story) { s.Steps[i].Seed = 0 })
		k.try(func(s *story) { s.Steps[i].At = s.Steps[i].At.Truncate(100 * ms) })
	}
}

func TestShrinkingKeepsOnlyWhatTheFailureNeeds(t *testing.T) {
	// A rare situation stands in for a failure.
	fails := func(s story) bool { return run(s, narrator{}).reached.has(damageFound) }
	var s story
	for seed := uint64(1); len(s.Steps) < 10 || !fails(s); seed++ {
		s = drawStory(seed)
	}
	short := shrink(s, fails)
	if !fails(short) || len(short.Steps) != 1 || short.Steps[0].Do != "damage" || short.Settings != (settings{Founders: short.Settings.Founders}) {
		t.Errorf("a story of %d steps shrank to:\n%v", len(s.Steps), short)
	}
}
