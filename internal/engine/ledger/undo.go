package ledger

// Undo lists what one owner has changed on the host. It is stored before the
// changes are made, and stays until they are undone, whatever becomes of grants.
type Undo struct {
	Owner string `json:"owner"`
	// BootID tells whether a reboot has already undone the writes.
	BootID string  `json:"bootID,omitempty"`
	Writes []Write `json:"writes,omitempty"`
}

// Write is a file that berth has overwritten, and what it held before.
type Write struct {
	File string `json:"file"`
	Old  string `json:"old"`
}
