#!/usr/bin/env bash
# tool.sh NAME installs pinned programs once, outside the source and its go.mod, and
# prints the folder that has them.
set -euo pipefail

case ${1:-} in
nfpm) pins=(github.com/goreleaser/nfpm/v2/cmd/nfpm@v2.48.0) ;;
# The lab takes the same Kubernetes and etcd, so micromamba fetches them once.
cluster) pins=(kubernetes-server=1.34 kubernetes-client=1.34 etcd kubernetes-helm=4) ;;
buildah) pins=(buildah=1.43 netavark) ;;
linters) pins=(actionlint=1.7 shellcheck) ;;
*)
	echo "usage: $0 nfpm|cluster|buildah|linters" >&2
	exit 2
	;;
esac

prefix=${XDG_CACHE_HOME:-$HOME/.cache}/berth/tools/$1-$(cksum <<<"${pins[*]}" | cut -d' ' -f1)
if [ ! -e "$prefix/complete" ]; then
	rm -rf "$prefix"
	if [ "$1" = nfpm ]; then
		GOOS='' GOARCH='' GOBIN=$prefix/bin go install "${pins[@]}"
	elif command -v micromamba >/dev/null; then
		micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "${pins[@]}"
	else
		echo "install micromamba, to get from conda-forge: ${pins[*]}"
		exit 1
	fi >&2
	touch "$prefix/complete"
fi
echo "$prefix/bin"
