package ledger

// Handle lets berth's own commands reach a Manager's ledger without that being
// part of the exported API: the Manager embeds one, and Of takes it out.
type Handle struct{ held *Ledger }

// Handle returns a handle on the ledger.
func (l *Ledger) Handle() Handle { return Handle{l} }

func (h Handle) ledger() *Ledger { return h.held }

// Of returns the ledger of a *berth.Manager.
func Of(manager interface{ ledger() *Ledger }) *Ledger { return manager.ledger() }
