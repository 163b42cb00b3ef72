package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime/metrics"
	"time"

	"github.com/berth/berth"
	"github.com/berth/berth/test/conformance/managers"
)

// jobVariable hands a job to a process of its own, since the kubelet's admission
// cannot be interrupted and one side's garbage should not slow the next.
const jobVariable = "BERTH_BENCH_JOB"

// job times one side in one scene.
type job struct {
	Scene scene
	// Placement is empty for the kubelet's own managers.
	Placement   berth.Placement
	Each, Limit time.Duration
	// Disk is a folder for the state. Without one it is on a tmpfs.
	Disk string
}

// cost is the mean of a job's admissions.
type cost struct {
	Time  time.Duration
	Bytes uint64
	// Cut means that one admission was still running after Time.
	Cut bool
}

func (j job) measure() (c cost, err error) {
	text, err := json.Marshal(j)
	if err != nil {
		return c, err
	}
	cmd := exec.Command("/proc/self/exe")
	cmd.Env, cmd.Stderr = []string{jobVariable + "=" + string(text)}, os.Stderr
	answer, err := cmd.Output()
	if err == nil {
		err = json.Unmarshal(answer, &c)
	}
	return c, err
}

// work is the other end of measure.
func work(text string) error {
	var j job
	if err := json.Unmarshal([]byte(text), &j); err != nil {
		return err
	}
	if err := managers.IsolateOn(j.Disk); err != nil {
		return err
	}
	s, err := j.start()
	if err != nil {
		return err
	}
	c, err := j.repeat(s)
	if err != nil {
		return fmt.Errorf("%+v: %w", j, err)
	}
	return json.NewEncoder(os.Stdout).Encode(c)
}

func (j job) start() (side, error) {
	if j.Placement == "" {
		return startKubelet(j.Scene.config())
	}
	mirror, err := j.Scene.config().Mirror()
	if err != nil {
		return nil, err
	}
	return startBerth(mirror, j.Placement)
}

// repeat fills the machine halfway, and then admits and releases one more pod
// again and again.
func (j job) repeat(s side) (cost, error) {
	watchdog := time.AfterFunc(j.Limit, func() {
		if err := json.NewEncoder(os.Stdout).Encode(cost{Time: j.Limit, Cut: true}); err != nil {
			os.Exit(1)
		}
		os.Exit(0)
	})
	defer watchdog.Stop()
	var spent time.Duration
	var bytes, count uint64
	for number, began := 0, time.Now(); count == 0 || time.Since(began) < j.Each; number++ {
		// An admission that takes seconds is timed at once, on whatever is held by then.
		filling := number < j.Scene.Nodes
		pod := j.Scene.pod(number, 4, 8, 1)
		if filling {
			pod = j.Scene.pod(number, 8, 32, 1)
		}
		watchdog.Reset(j.Limit)
		before, start := allocated(), time.Now()
		err := s.admit(pod)
		took := time.Since(start)
		if !filling || took > j.Each {
			spent, bytes, count = spent+took, bytes+allocated()-before, count+1
		}
		if filling && count == 0 {
			began = time.Now()
		} else {
			err = errors.Join(err, s.release(pod))
		}
		if err != nil {
			return cost{}, err
		}
	}
	return cost{Time: spent / time.Duration(count), Bytes: bytes / count}, s.close()
}

// allocated does not stop the world, as ReadMemStats would.
func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}
