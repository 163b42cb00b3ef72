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
		l.jobsLock.CompareAndSwap(s, nil)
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
		l.jobsLock.Store(s)
		l.NoteJobsProgress()
	}
	return unlock, nil
}

// NoteJobsProgress shows those who wait for the jobs' lock that its holder, who alone
// may call this, has not hung.
func (l *Ledger) NoteJobsProgress() {
	if s := l.jobsLock.Load(); s != nil {
		s.at.offset = time.Now().UnixNano()
		s.writeMark()
	}
}
