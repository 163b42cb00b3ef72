#!/usr/bin/env bash
# build.sh VERSION FOLDER [PROGRAM...] builds programs for GOOS and GOARCH, by default those of
# the image, and puts beside them the licences that must go along. Run it from the top of the source.
set -euo pipefail
readonly version=$1 out=$2
shift 2
[ $# -gt 0 ] || set -- berth berth-scheduler
readonly packages=("${@/#/./cmd/}")
export CGO_ENABLED=0

mkdir -p "$out"
# TRIMPATH=false keeps this machine's paths in the binary, and reuses its build cache.
go build "-trimpath=${TRIMPATH:-true}" -buildvcs=false -o "$out/" \
	-ldflags "-s -w -X github.com/berth/berth/internal/version.release=$version" "${packages[@]}"

cp LICENSE "$out/"
go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' "${packages[@]}" | LC_ALL=C sort -u |
	{ echo "go $(go env GOROOT)" && cat; } | while read -r module folder; do
	for file in "$folder"/{LICEN[CS]E,COPYING,NOTICE}*; do
		if [ -f "$file" ]; then
			printf '\n==== %s: %s\n\n' "$module" "${file##*/}"
			cat "$file"
		fi
	done
done >"$out/THIRD-PARTY"
