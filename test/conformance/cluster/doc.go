// Package cluster tries berth-scheduler under a real etcd, kube-apiserver and kube-scheduler.
// Its machines are simulated, and each admits pods by the kubelet's real managers.
//
//	make churn                                          # 200 machines, 5,000 pods
//	make churn ARGS='-seed 2 -packing=false'
//	make churn ARGS='-contenders berth,alone,topology-match -shapes single -patience 20s'
//	make bench-scheduler ARGS='-contenders noop,berth,topology-match -cold'
package cluster
