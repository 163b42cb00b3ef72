package job

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/berth/berth/internal/decide"
	"github.com/berth/berth/internal/host/proc"
)

const (
	queueDir = "queue"
	// A job can end without any change to the ledger, so waiting means polling.
	queueInterval = 100 * time.Millisecond
	// ticketFormat sorts by arrival, and names the waiting process.
	ticketFormat = "%020d-%d-%d"
)

// queue calls try until it is not refused or the timeout has passed. Those who wait
// are served in order of arrival, so that small requests do not starve a large one.
func (r *Runner) queue(timeout time.Duration, try func() error) error {
	if timeout <= 0 {
		return try()
	}
	began := time.Now()
	ticket, err := r.takeTicket(began)
	if err != nil {
		return err
	}
	defer os.Remove(ticket)
	for first := true; ; first = false {
		obstacle := errors.New("others have waited longer")
		// Those far back, and a first whose tries are slow, leave the CPU and the lock to others.
		ahead := countAhead(ticket)
		tried := time.Now()
		if ahead == 0 {
			obstacle = try()
			refused, isRefused := errors.AsType[*Refused](obstacle)
			if isRefused && refused.hopeless {
				return fmt.Errorf("waiting would not help, as the request does not fit the idle machine: %w", obstacle)
			}
			if decide.RefusalIn(obstacle) == nil && !errors.Is(obstacle, errNameInUse) {
				return obstacle
			}
		}
		if time.Since(began) >= timeout {
			return fmt.Errorf("gave up after waiting %s: %w", timeout, obstacle)
		}
		if first {
			r.informf("waiting: %v", obstacle)
		}
		pause := max(queueInterval, time.Since(tried), time.Duration(ahead)*queueInterval/2)
		time.Sleep(min(pause, 20*queueInterval, timeout-time.Since(began)))
	}
}

func (r *Runner) takeTicket(now time.Time) (string, error) {
	self, err := proc.ReadStat(os.Getpid())
	if err != nil {
		return "", err
	}
	dir := filepath.Join(r.options.Dir, queueDir)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	ticket := filepath.Join(dir, fmt.Sprintf(ticketFormat, now.UnixNano(), self.PID, self.Start))
	return ticket, os.WriteFile(ticket, nil, 0o600)
}

// countAhead returns the length of the queue from its first live member up to the
// ticket. It passes over those who are stopped, and removes those who are gone.
func countAhead(ticket string) int {
	dir, own := filepath.Split(ticket)
	entries, _ := os.ReadDir(dir) // Without a queue, nobody is ahead.
	entries = slices.DeleteFunc(entries, func(entry os.DirEntry) bool { return entry.Name() >= own })
	for i, entry := range entries {
		var arrival int64
		var waiter proc.ID
		if _, err := fmt.Sscanf(entry.Name(), "%d-%d-%d", &arrival, &waiter.PID, &waiter.Start); err != nil {
			continue
		}
		if !waiter.Alive() {
			os.Remove(filepath.Join(dir, entry.Name()))
		} else if stat, err := proc.ReadStat(waiter.PID); err == nil && !stat.Stopped {
			return len(entries) - i
		}
	}
	return 0
}
