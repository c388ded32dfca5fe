package leasesvc

import "github.com/quorate/quorate/lease"

// chunkSize is how many IDs of a pile share one allocation.
const chunkSize = 256

// pile is a list of IDs that is pushed at one end and popped at either. It is
// kept in chunks, so it never copies much to grow, and frees memory as it
// shrinks. The zero pile is empty.
type pile struct {
	chunks [][]lease.ID // None is empty.
	len    int
}

func (p *pile) push(id lease.ID) {
	switch n := len(p.chunks); {
	case n == 0:
		// Most piles stay small, so the first chunk grows as it fills.
		p.chunks = append(p.chunks, nil)
	case len(p.chunks[n-1]) >= chunkSize:
		p.chunks = append(p.chunks, make([]lease.ID, 0, chunkSize))
	}
	last := &p.chunks[len(p.chunks)-1]
	*last = append(*last, id)
	p.len++
}

// popNewest removes the ID that was pushed last. The pile must not be empty.
func (p *pile) popNewest() lease.ID {
	n := len(p.chunks) - 1
	chunk := p.chunks[n]
	if len(chunk) == 1 {
		p.chunks[n], p.chunks = nil, p.chunks[:n]
	} else {
		p.chunks[n] = chunk[:len(chunk)-1]
	}
	p.shrunk()
	return chunk[len(chunk)-1]
}

// popOldest removes the ID that was pushed first. The pile must not be empty.
func (p *pile) popOldest() lease.ID {
	chunk := p.chunks[0]
	if len(chunk) == 1 {
		p.chunks[0], p.chunks = nil, p.chunks[1:]
	} else {
		p.chunks[0] = chunk[1:]
	}
	p.shrunk()
	return chunk[0]
}

func (p *pile) shrunk() {
	if p.len--; p.len == 0 {
		p.chunks = nil
	}
}

// detach empties p and returns what it held.
func (p *pile) detach() pile {
	all := *p
	*p = pile{}
	return all
}
