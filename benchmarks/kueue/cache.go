package main

import (
	"context"
	"fmt"

	"github.com/go-logr/logr"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
	schedcache "sigs.k8s.io/kueue/pkg/cache/scheduler"
	"sigs.k8s.io/kueue/pkg/controller/jobframework"
	"sigs.k8s.io/kueue/pkg/util/tas"
	"sigs.k8s.io/kueue/pkg/workload"
)

// noAPIServer answers the one question that the cache asks of its client, when a ClusterQueue is
// added: which objects it has missed. It misses none, since they are all added afterwards.
type noAPIServer struct{ client.Client }

func (noAPIServer) List(context.Context, client.ObjectList, ...client.ListOption) error { return nil }

// load fills Kueue's cache as its controllers would, and takes the snapshot that a cycle starts with.
func load(ctx context.Context, all *objects, fairSharing bool) (*schedcache.Snapshot, []*workload.Info, error) {
	cache := schedcache.New(noAPIServer{}, schedcache.WithFairSharing(fairSharing))
	if err := addCapacity(ctx, cache, all); err != nil {
		return nil, nil, err
	}
	clusterQueues := map[string]kueue.ClusterQueueReference{}
	for _, queue := range all.localQueues {
		clusterQueues[queue.Namespace+"/"+queue.Name] = queue.Spec.ClusterQueue
		if err := cache.AddLocalQueue(queue); err != nil {
			return nil, nil, err
		}
	}
	var pending []*workload.Info
	for _, each := range all.workloads {
		if err := setDefaults(each); err != nil {
			return nil, nil, fmt.Errorf("%s: %w", workload.Key(each), err)
		}
		if !workload.HasQuotaReservation(each) {
			info := workload.NewInfo(each)
			info.ClusterQueue = clusterQueues[each.Namespace+"/"+string(each.Spec.QueueName)]
			if !cache.ClusterQueueActive(info.ClusterQueue) {
				return nil, nil, fmt.Errorf("%s has no active ClusterQueue", workload.Key(each))
			}
			pending = append(pending, info)
		} else if !cache.AddOrUpdateWorkload(logr.Discard(), each) {
			return nil, nil, fmt.Errorf("the cache refused %s", workload.Key(each))
		}
	}
	snapshot, err := cache.Snapshot(ctx)
	return snapshot, pending, err
}

// setDefaults fills in what the API server and Kueue's job controllers give every real Workload.
func setDefaults(each *kueue.Workload) error {
	if each.UID == "" {
		// Kueue caches the nodes that match a Workload by its UID, and not at all without one.
		each.UID = types.UID(workload.Key(each))
	}
	for index := range each.Spec.PodSets {
		podSet := &each.Spec.PodSets[index]
		if podSet.TopologyRequest != nil {
			continue
		}
		request, err := jobframework.NewPodSetTopologyRequest(&podSet.Template.ObjectMeta).Build()
		if err != nil {
			return err
		}
		podSet.TopologyRequest = request
	}
	return nil
}

func addCapacity(ctx context.Context, cache *schedcache.Cache, all *objects) error {
	for _, node := range all.nodes {
		cache.TASCache().SyncNode(node)
	}
	for _, pod := range all.pods {
		// The pods that Kueue placed are counted through their Workloads.
		if pod.Spec.NodeName != "" && !tas.IsTAS(pod) {
			cache.TASCache().Update(pod, logr.Discard())
		}
	}
	for _, topology := range all.topologies {
		cache.AddOrUpdateTopology(logr.Discard(), topology)
	}
	for _, flavor := range all.flavors {
		cache.AddOrUpdateResourceFlavor(logr.Discard(), flavor)
	}
	for _, cohort := range all.cohorts {
		if err := cache.AddOrUpdateCohort(cohort); err != nil {
			return err
		}
	}
	for _, queue := range all.clusterQueues {
		if err := cache.AddClusterQueue(ctx, queue); err != nil {
			return err
		}
	}
	return nil
}
