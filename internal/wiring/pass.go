package wiring

// Pass is an argument that only this module can give. It closes to programs a
// function that has to be exported and takes no other internal type.
type Pass struct {
	_ struct{} // Without a field, any empty struct would do for a Pass.
}
