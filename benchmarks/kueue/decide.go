package main

import (
	"context"

	"github.com/go-logr/logr"
	"k8s.io/utils/clock"
	config "sigs.k8s.io/kueue/apis/config/v1beta2"
	schedcache "sigs.k8s.io/kueue/pkg/cache/scheduler"
	"sigs.k8s.io/kueue/pkg/resources"
	"sigs.k8s.io/kueue/pkg/scheduler/flavorassigner"
	"sigs.k8s.io/kueue/pkg/scheduler/preemption"
	"sigs.k8s.io/kueue/pkg/workload"
)

const firstCycle = 1

type scheduler struct {
	snapshot    *schedcache.Snapshot
	preemptor   *preemption.Preemptor
	formatter   *resources.ResourceFormatter
	fairSharing bool
}

type decision struct {
	assignment flavorassigner.Assignment
	targets    []*preemption.Target
}

type answer struct {
	Workload string   `json:"workload"`
	Outcome  string   `json:"outcome"`
	Victims  []string `json:"victims,omitempty"`
	Nodes    []string `json:"nodes,omitempty"`
}

func newScheduler(snapshot *schedcache.Snapshot, fairSharing bool) *scheduler {
	var strategies *config.FairSharing
	if fairSharing {
		strategies = &config.FairSharing{} // Empty means Kueue's default strategies.
	}
	// Choosing victims needs no client, recorder or metrics. Only evicting them would.
	preemptor := preemption.New(nil, workload.Ordering{}, nil, strategies, false, clock.RealClock{}, nil, nil, nil)
	return &scheduler{snapshot, preemptor, resources.NewResourceFormatter(), fairSharing}
}

// decide makes the calls with which Kueue's scheduler nominates one workload, and leaves the snapshot
// as it was. Where it finds no victims it omits Kueue's last steps, which try a partial admission and
// reserve room.
func (s *scheduler) decide(ctx context.Context, info *workload.Info) decision {
	log, queue := logr.Discard(), s.snapshot.ClusterQueue(info.ClusterQueue)
	assignment := flavorassigner.New(
		info, queue, s.snapshot.ResourceFlavors, s.fairSharing, preemption.NewOracle(s.preemptor, s.snapshot),
		nil, config.QuotaCheckBlockUndeclared, s.formatter, firstCycle,
	).Assign(ctx, nil)
	if assignment.RepresentativeMode() != flavorassigner.Preempt {
		return decision{assignment, nil}
	}
	targets := s.preemptor.GetTargets(ctx, *info, assignment, s.snapshot)
	if len(targets) > 0 {
		victims := make([]*workload.Info, len(targets))
		for index, target := range targets {
			victims[index] = target.WorkloadInfo
		}
		requests := assignment.WorkloadsTopologyRequests(log, info, queue)
		putBack := s.snapshot.SimulateWorkloadUsageRemoval(victims)
		placement := queue.FindTopologyAssignmentsForWorkload(ctx, requests, schedcache.WithWorkload(info.Obj))
		putBack()
		assignment.UpdateForTASResult(log, queue, info, placement)
	}
	return decision{assignment, targets}
}

func (d decision) answer(info *workload.Info) answer {
	result := answer{Workload: string(workload.Key(info.Obj)), Outcome: "wait"}
	switch {
	case len(d.targets) > 0:
		result.Outcome = "preempt"
	case d.assignment.RepresentativeMode() == flavorassigner.Fit:
		result.Outcome = "fit"
	default:
		return result
	}
	for _, target := range d.targets {
		result.Victims = append(result.Victims, string(workload.Key(target.WorkloadInfo.Obj)))
	}
	for _, podSet := range d.assignment.PodSets {
		if podSet.TopologyAssignment == nil {
			continue
		}
		for _, domain := range podSet.TopologyAssignment.Domains {
			for range domain.Count {
				result.Nodes = append(result.Nodes, domain.Values[len(domain.Values)-1])
			}
		}
	}
	return result
}
