package rsmtest

import "github.com/quorate/quorate/internal/rsm"

// CheckRemote returns the error with which a node would refuse a command from a client that
// has every permission, or nil.
func CheckRemote(service rsm.Service, command []byte) error {
	inspection, err := service.Inspect(command)
	if err == nil && inspection.Access.Action == "" {
		return rsm.Errorf(rsm.ErrInvalid, "only a member may send this command")
	}
	return err
}

// Describe returns a service's description of a command, or "unknown command" if it does not decode.
func Describe(service rsm.Service, command []byte) string {
	inspection, _ := service.Inspect(command)
	if inspection.Describe == nil {
		return "unknown command"
	}
	return inspection.Describe()
}
