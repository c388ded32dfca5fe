package versions

import (
	"testing"

	"github.com/quorate/quorate/internal/rsm"
	"github.com/quorate/quorate/internal/rsm/rsmtest"
	"github.com/quorate/quorate/internal/wire"
)

func TestAClientMayRaiseOnlyTheMachinesVersion(t *testing.T) {
	raise := rsm.Encode(&wire.Versions{Machine: "m", MachineVersion: 2})
	if err := rsmtest.CheckRemote(&Gate{}, raise); err != nil {
		t.Error(err)
	}
	for name, command := range map[string][]byte{
		"the protocol too": rsm.Encode(&wire.Versions{Protocol: 2, MachineVersion: 2}),
		"only a name":      rsm.Encode(&wire.Versions{Machine: "m"}),
		"an unknown field": append(raise, 15<<3, 1),
		"no message":       {0xff},
	} {
		if rsmtest.CheckRemote(&Gate{}, command) == nil {
			t.Errorf("a client may send %s", name)
		}
	}
}
