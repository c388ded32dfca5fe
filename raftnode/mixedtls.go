package raftnode

import (
	"github.com/quorate/quorate/internal/mixedtls"
	"github.com/quorate/quorate/internal/rsm"
)

// TLSMigration is how far the whole cluster has moved from plaintext to TLS: see Config.MixedTLS.
// What it says of other nodes is normally under an election timeout old.
//
//	type TLSMigration struct {
//		// Safe says that the nodes can stop accepting plaintext: every one answers and accepts TLS,
//		// and none has had a plaintext connection for a minute. If not, WaitingFor says why.
//		Safe       bool
//		WaitingFor string
//		// Nodes has every voter and learner.
//		Nodes []TLSNode
//		// Connections counts the plaintext connections to the nodes that accept both. QuietSeconds is
//		// how long all of those have run without one.
//		Connections, QuietSeconds int
//		// Callers lists up to 20 that have used plaintext since those nodes started: first those that
//		// are connected, and then the latest. MoreCallers says that some are left out.
//		Callers     []PlaintextCaller
//		MoreCallers bool
//	}
type TLSMigration = mixedtls.Migration

// TLSNode is a voter or a learner in a [TLSMigration]:
//
//	type TLSNode struct {
//		Name string
//		// Accepts is "plaintext", "both", "tls", or "unknown" if the node cannot be asked.
//		Accepts string
//		// Problem says why it cannot be asked, or why it and one of its peers refuse each other.
//		Problem string
//	}
type TLSNode = mixedtls.Node

// PlaintextCaller is a caller without TLS in a [TLSMigration]:
//
//	type PlaintextCaller struct {
//		// Kind is "server", "observer" or "client". Name is the member's name or the client's
//		// Config.Caller, and is not verified. Address is where its connection came from.
//		Kind, Name, Address string
//		// IdleSeconds is how long ago a caller that is not Connected left.
//		Connected   bool
//		IdleSeconds int
//	}
type PlaintextCaller = mixedtls.Caller

const mixedTLSWarning = "this node accepts plaintext beside TLS, so it is no more secure than one without TLS; " +
	"finish the move, and restart it without MixedTLS (--mixed-tls)"

// tlsWarnings returns the parts of [Status.Warning] that concern plaintext and the node's peers.
func (r *reporter) tlsWarnings() (all []string) {
	if a := r.active.Load(); a != nil {
		if refusal := a.mesh.Refusal(); refusal != "" {
			all = append(all, "a peer cannot be reached: "+refusal)
		}
	}
	if r.plaintext != nil {
		all = append(all, mixedTLSWarning)
	}
	return all
}

// tlsMigration returns [Status.TLSMigration].
func (r *reporter) tlsMigration() *TLSMigration {
	a := r.active.Load()
	if r.plaintext == nil && (a == nil || !a.mesh.MixedTLS()) {
		return nil
	}
	self := mixedtls.Finding{Name: r.claim.GetName(), Address: r.claim.GetAddress(), Accepts: mixedtls.Plaintext, Report: r.plaintext.Report()}
	if r.plaintext != nil {
		self.Accepts = mixedtls.Both
	} else if r.tls != nil {
		self.Accepts = mixedtls.TLS
	}
	findings, member := []mixedtls.Finding{self}, false
	if a != nil {
		findings[0].Failure = a.mesh.Refusal()
		for _, server := range r.services.roster().Servers() {
			if rsm.Seat(server.GetSeat()) == a.seat {
				member = true
			} else {
				findings = append(findings, a.mesh.FindTLS(server))
			}
		}
	}
	return mixedtls.Assess(findings, member)
}
