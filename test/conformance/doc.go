// Package conformance tests berth against the kubelet's own managers. It is a
// module of its own, so that only it depends on k8s.io/kubernetes.
//
//	go test ./...                                  # 300 histories
//	go test -run Histories -histories 20000 -timeout 0 -v
//	go test -run Histories -seed 1234 -histories 1 -v   # one history, step by step
package conformance
