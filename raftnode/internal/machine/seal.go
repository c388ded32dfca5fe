package machine

// Sealed is embedded in the public interfaces that only this module may implement,
// so that they can gain methods.
type Sealed interface{ sealed() }

// Seal is embedded in a type to make it implement [Sealed].
type Seal struct{}

func (Seal) sealed() {}
