#!/usr/bin/env bash
# manifest.sh VERSION <SHA256SUMS prints the krew manifest for a release's archives.
set -euo pipefail

version=${1:?usage: manifest.sh VERSION <SHA256SUMS}
home=https://$(sed -n 's/^module //p' "$(dirname "$0")/../../go.mod")

cat <<END
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: berth
spec:
  version: $version
  homepage: $home
  shortDescription: Explain NUMA refusals and where pods fit
  description: |
    Says why a pod was refused with TopologyAffinityError, waits, or runs
    unpinned, and what would cure that. Shows what is free on each NUMA node,
    where new pods would run, and the fewest pods to move to make room.
    It needs nothing installed in the cluster, and works offline from a dump.
  caveats: |
    For completion, link kubectl_complete-berth to kubectl-berth in your PATH.
  platforms:
END
while read -r sum file; do
	[[ $file =~ ^(berth_.+_([a-z]+)_([a-z0-9]+))\.(tar\.gz|zip)$ ]] || continue
	folder=${BASH_REMATCH[1]} system=${BASH_REMATCH[2]} arch=${BASH_REMATCH[3]} program=kubectl-berth
	[ "$system" != windows ] || program+=.exe
	cat <<END
    - selector: {matchLabels: {os: $system, arch: $arch}}
      uri: $home/releases/download/$version/$file
      sha256: "$sum"
      files: [{from: $folder/$program, to: .}, {from: $folder/LICENSE, to: .}]
      bin: $program
END
done
