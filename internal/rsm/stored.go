package rsm

// What can be wrong with stored data, be it a directory, a snapshot or a backup.
var (
	ErrDamaged     = NewError("damaged", "damaged")
	ErrNewerFormat = NewError("newer-format", "written in a newer format")
)
