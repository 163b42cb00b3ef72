package ledger

import (
	"context"
	"fmt"
	"time"
)

const jobsLockName = "jobs.lock"

// LockJobs takes the folder's lock for job commands, which no transaction needs.
// A read-only ledger takes it shared.
func (l *Ledger) LockJobs(ctx context.Context) (unlock func(), err error) {
	if l.store == nil {
		return func() {}, nil
	}
	// It is a store for its lock alone. One for each call keeps out goroutines too.
	s := &store{folder: l.store.folder, readOnly: l.store.readOnly, timeout: l.store.timeout, lockName: jobsLockName}
	unlock = func() {
		// Closing is not enough: a child that has been forked meanwhile has the file too.
		s.unlock()
		closeFile(&s.lockFile)
	}
	err = s.lock(ctx, !s.readOnly)
	if err == nil {
		_, err = s.relockIfRemoved(ctx, !s.readOnly)
	}
	if err != nil {
		unlock()
		return nil, l.wrap(fmt.Errorf("%s: %w", jobsLockName, err))
	}
	if !s.readOnly {
		// A new mark shows those who wait that the lock changes hands.
		s.at.offset = time.Now().UnixNano()
		s.writeMark()
	}
	return unlock, nil
}
