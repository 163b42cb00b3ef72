#!/usr/bin/env bash
# Builds scheduler-plugins' kube-scheduler once, and prints the folder that has it and its CRD.
set -euo pipefail

version=v0.35.4-devel
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/berth/tools/scheduler-plugins-$version
if [ ! -e "$prefix/crd.yaml" ]; then
	mkdir -p "$prefix"
	cd "$prefix"
	go mod download "sigs.k8s.io/scheduler-plugins@$version"
	# Its go.mod has replace lines, which `go install` refuses.
	source=$(go env GOMODCACHE)/sigs.k8s.io/scheduler-plugins@$version
	CGO_ENABLED=0 go -C "$source" build -o "$prefix/kube-scheduler" ./cmd/scheduler
	cp "$source/manifests/noderesourcetopology/crd.yaml" .
fi
echo "$prefix"
