package sim

// event is something that will happen.
type event struct {
	at instant
	// order breaks ties: events of one instant happen in the order in which they were scheduled.
	order uint64
	// owner, if set, is the process or replica that does it.
	owner *owner
	do    func()
}

// owner is a process or a replica, as its events see it. They wait while its host is paused, and
// are dropped once it has ended.
type owner struct {
	host  *host
	ended bool
}

// agenda is a binary heap of events. It does not use container/heap, which would allocate each one.
type agenda struct {
	events    []event
	scheduled uint64
}

func (a *agenda) before(i, j int) bool {
	x, y := &a.events[i], &a.events[j]
	return x.at < y.at || x.at == y.at && x.order < y.order
}

func (a *agenda) swap(i, j int) { a.events[i], a.events[j] = a.events[j], a.events[i] }

func (a *agenda) push(at instant, by *owner, do func()) {
	a.scheduled++
	a.events = append(a.events, event{at, a.scheduled, by, do})
	for i := len(a.events) - 1; i > 0 && a.before(i, (i-1)/2); i = (i - 1) / 2 {
		a.swap(i, (i-1)/2)
	}
}

func (a *agenda) pop() event {
	first, n := a.events[0], len(a.events)-1
	a.events[0] = a.events[n]
	a.events = a.events[:n]
	for i := 0; ; {
		child := 2*i + 1
		if child+1 < n && a.before(child+1, child) {
			child++
		}
		if child >= n || a.before(i, child) {
			return first
		}
		a.swap(i, child)
		i = child
	}
}
