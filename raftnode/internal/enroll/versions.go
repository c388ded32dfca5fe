package enroll

import (
	"fmt"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/wire"
)

// turnAway answers a claimant whose build could not apply the cluster's log, and
// otherwise returns nil.
func (e *Enroller) turnAway(claim *wire.Claim) *wire.JoinResponse {
	view := rsm.NewView(e.Store.State(), rsm.Core, 0)
	versions := view.Versions()
	if view.Err() != nil {
		return failed(view.Err())
	}
	if err := rsm.CheckBuild(versions, claim); err != nil {
		return refused(err)
	}
	return nil
}

// mixedMachines finds two founders that run different machines. Their versions
// may differ: the cluster starts at the lowest.
func mixedMachines(founders []*wire.Standing) string {
	a := founders[0].GetClaim()
	for _, founder := range founders[1:] {
		if b := founder.GetClaim(); a.GetMachine() != b.GetMachine() || (a.GetMachineVersion() == 0) != (b.GetMachineVersion() == 0) {
			return fmt.Sprintf("the founders to agree: %q has %s, and %q has %s",
				a.GetName(), rsm.DescribeMachine(a.GetMachine(), a.GetMachineVersion()),
				b.GetName(), rsm.DescribeMachine(b.GetMachine(), b.GetMachineVersion()))
		}
	}
	return ""
}
