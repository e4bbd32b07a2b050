// Command kueue times Kueue's own decision for each pending Workload in a snapshot.
//
// It reads a JSON List of Kubernetes objects, gzipped or not, and decides each pending Workload
// alone against the unchanged input. It prints one line of JSON for each, as soon as it is known.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/apiserver/pkg/util/feature"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/kueue/pkg/features"
	"sigs.k8s.io/kueue/pkg/workload"
)

const (
	// A decision is repeated until it has used this much time.
	repeatFor = 300 * time.Millisecond
	// A first run that takes this long is not repeated. Filling the caches is a negligible part of it.
	tooSlowToRepeat = 3 * time.Second
)

var (
	repeats     = flag.Int("repeats", 5, "the most runs of a decision after the first; 0 reports the first")
	fairSharing = flag.Bool("fair-sharing", false, "use fair sharing, with Kueue's default strategies")
	only        = flag.String("only", "", "decide only the Workloads whose namespace/name matches this regexp")
	version     = flag.Bool("version", false, "print the version of Kueue in this program, and exit")
)

type timedAnswer struct {
	answer
	Seconds float64 `json:"seconds"`
}

func main() {
	flag.Parse()
	var err error
	switch {
	case *version:
		err = printVersion()
	case flag.NArg() == 1 && *repeats >= 0:
		err = run(context.Background(), flag.Arg(0))
	default:
		fmt.Fprintln(os.Stderr, "usage: kueue [OPTION...] SNAPSHOT.json[.gz]")
		flag.PrintDefaults()
		os.Exit(2)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "kueue:", err)
		os.Exit(1)
	}
}

func printVersion() error {
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			if module.Path == "sigs.k8s.io/kueue" {
				fmt.Println(module.Version)
				return nil
			}
		}
	}
	return errors.New("this program was built without module information")
}

// tune applies the settings that make Kueue fastest on clusters whose flavors share no node.
func tune() error {
	log.SetLogger(logr.Discard())
	debug.SetGCPercent(400)
	return feature.DefaultMutableFeatureGate.SetFromMap(map[string]bool{
		string(features.TASCacheTopologyTree):        true,
		string(features.TASHandleOverlappingFlavors): false,
	})
}

func run(ctx context.Context, path string) error {
	wanted, err := regexp.Compile(*only)
	if err != nil {
		return fmt.Errorf("-only: %w", err)
	}
	if err := tune(); err != nil {
		return err
	}
	// Without a logger in the context, each of Kueue's calls would make one.
	ctx = log.IntoContext(ctx, logr.Discard())
	objects, err := readObjects(path)
	if err != nil {
		return fmt.Errorf("reading %s: %w", path, err)
	}
	snapshot, pending, err := load(ctx, objects, *fairSharing)
	if err != nil {
		return fmt.Errorf("loading %s: %w", path, err)
	}
	// Kueue is not charged for collecting what reading the file left behind.
	runtime.GC()

	scheduler, out := newScheduler(snapshot, *fairSharing), json.NewEncoder(os.Stdout)
	for _, info := range pending {
		if !wanted.MatchString(string(workload.Key(info.Obj))) {
			continue
		}
		if err := out.Encode(measure(ctx, scheduler, info)); err != nil {
			return err
		}
	}
	return nil
}

// measure returns the median time of the runs after the first, which warms Kueue's caches.
// Of two middle times it takes the shorter.
func measure(ctx context.Context, s *scheduler, info *workload.Info) timedAnswer {
	start := time.Now()
	result := s.decide(ctx, info)
	first := time.Since(start)
	if *repeats == 0 || first >= tooSlowToRepeat {
		return timedAnswer{result.answer(info), first.Seconds()}
	}
	var times []time.Duration
	for spent := time.Duration(0); len(times) < *repeats && spent < repeatFor; spent += times[len(times)-1] {
		start = time.Now()
		s.decide(ctx, info)
		times = append(times, time.Since(start))
	}
	slices.Sort(times)
	return timedAnswer{result.answer(info), times[(len(times)-1)/2].Seconds()}
}
