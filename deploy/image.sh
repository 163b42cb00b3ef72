#!/usr/bin/env bash
# image.sh REPOSITORY VERSION FILE writes the Dockerfile's image for GOARCH, in the form
# of `docker save`. It needs neither Docker nor a registry: this machine's Go does the
# work of the first stage. Run it from the top of the source.
set -euo pipefail
umask 022
readonly repository=$1 version=$2 file=$3

tools=$(deploy/tool.sh buildah)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
GOOS=linux deploy/build.sh "$version" "$work/build/out"
# buildah looks for netavark even when it runs nothing.
CONTAINERS_HELPER_BINARY_DIR=$tools/../lib/podman "$tools/buildah" \
	--root "$work/images" --runroot "$work/run" --storage-driver vfs \
	build --quiet --signature-policy "$tools/../etc/containers/policy.json" \
	--platform "linux/$(go env GOARCH)" --build-context "build=$work/build" \
	--tag "docker-archive:$work/image.tar:$repository:$version" .
mv "$work/image.tar" "$file"
