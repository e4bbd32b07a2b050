package main

import (
	"bufio"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kueue "sigs.k8s.io/kueue/apis/kueue/v1beta2"
)

type objects struct {
	nodes         []*corev1.Node
	pods          []*corev1.Pod
	topologies    []*kueue.Topology
	flavors       []*kueue.ResourceFlavor
	cohorts       []*kueue.Cohort
	clusterQueues []*kueue.ClusterQueue
	localQueues   []*kueue.LocalQueue
	workloads     []*kueue.Workload
}

func readObjects(path string) (*objects, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	var text io.Reader = bufio.NewReader(file)
	if strings.HasSuffix(path, ".gz") {
		if text, err = gzip.NewReader(text); err != nil {
			return nil, err
		}
	}
	var list struct{ Items []json.RawMessage }
	if err := json.NewDecoder(text).Decode(&list); err != nil {
		return nil, err
	}
	all := &objects{}
	for index, item := range list.Items {
		if err := all.add(item); err != nil {
			return nil, fmt.Errorf("items[%d]: %w", index, err)
		}
	}
	return all, nil
}

func (o *objects) add(item json.RawMessage) error {
	var header metav1.TypeMeta
	if err := json.Unmarshal(item, &header); err != nil {
		return err
	}
	switch header.Kind {
	case "Node":
		return decodeInto(&o.nodes, item)
	case "Pod":
		return decodeInto(&o.pods, item)
	case "Topology":
		return decodeInto(&o.topologies, item)
	case "ResourceFlavor":
		return decodeInto(&o.flavors, item)
	case "Cohort":
		return decodeInto(&o.cohorts, item)
	case "ClusterQueue":
		return decodeInto(&o.clusterQueues, item)
	case "LocalQueue":
		return decodeInto(&o.localQueues, item)
	case "Workload":
		return decodeInto(&o.workloads, item)
	case "Namespace":
		return nil
	}
	// Skipping a kind could leave the two sides with different questions.
	return fmt.Errorf("kind %q is not loaded into Kueue's cache by this program", header.Kind)
}

func decodeInto[T any](list *[]*T, item json.RawMessage) error {
	object := new(T)
	*list = append(*list, object)
	return json.Unmarshal(item, object)
}
