#!/bin/bash
# Makes up two machines' sysfs, and has lstopo and lscpu describe them.
set -eu
cd "$(dirname "$0")"
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
cpus=sys/devices/system/cpu

put() {
	[ -d "$root/${1%/*}" ] || mkdir -p "$root/${1%/*}"
	echo "$2" >"$root/$1"
}

# set_of MASK LIST CPU... writes up to 64 CPUs in both of the kernel's forms.
set_of() {
	local bits=0 cpu ids=("${@:3}") IFS=, mask
	for cpu in "${ids[@]}"; do bits=$((bits | 1 << cpu)); done
	printf -v mask %08x,%08x $((bits >> 32 & 0xffffffff)) $((bits & 0xffffffff))
	put "$1" "$mask"
	put "$2" "${ids[*]}"
}

# cache FOLDER ID LEVEL TYPE SIZE CPUS
cache() {
	put "$1/id" "$2"
	put "$1/level" "$3"
	put "$1/type" "$4"
	put "$1/size" "$5"
	set_of "$1"/shared_cpu_{map,list} $6
}

# cpu ID CORE SOCKET SIBLINGS PACKAGE
cpu() {
	local at=$cpus/cpu$1
	put "$at/online" 1
	put "$at/topology/core_id" "$2"
	put "$at/topology/physical_package_id" "$3"
	set_of "$at"/topology/thread_siblings{,_list} $4
	set_of "$at"/topology/core_siblings{,_list} $5
	cache "$at/cache/index0" "${4%% *}" 1 Data 32K "$4"
	cache "$at/cache/index1" "$3" 3 Unified 16384K "$5"
}

# node ID GIB GIGANTIC-PAGES DISTANCES CPUS
node() {
	local at=sys/devices/system/node/node$1
	set_of "$at"/cpu{map,list} $5
	put "$at/meminfo" "Node $1 MemTotal: $(($2 << 20)) kB"
	put "$at/distance" "$4"
	put "$at/hugepages/hugepages-2048kB/nr_hugepages" 512
	put "$at/hugepages/hugepages-1048576kB/nr_hugepages" "$3"
}

# describe NAME PRESENT ONLINE NODES
describe() {
	put $cpus/possible "$2"
	put $cpus/present "$2"
	put $cpus/online "$3"
	put $cpus/kernel_max 63
	put sys/devices/system/node/online "$4"
	tar -C "$root" --sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner -c proc sys | gzip -9n >"$1.tar.gz"
	HWLOC_FSROOT=$root HWLOC_COMPONENTS=linux,stop lstopo-no-graphics --disallowed --no-io --of xml - | grep -v '<info name="\(Host\|OS\|Arch\)' >"$1.xml"
	lscpu --sysroot "$root" -p >"$1.lscpu"
	lscpu --sysroot "$root" --all -J -e=CPU,NODE,SOCKET,CORE,CACHE,ONLINE >"$1.lscpu.json"
	rm -r "${root:?}"/*
}

# Two sockets of 16 cores, with siblings 32 apart.
mkdir "$root/proc"
for id in {0..63}; do
	core=$((id % 32)) socket=$((id % 32 / 16))
	package=$(seq $((socket * 16)) $((socket * 16 + 15)) && seq $((socket * 16 + 32)) $((socket * 16 + 47)))
	cpu "$id" $((core % 16)) $socket "$core $((core + 32))" "$package"
	printf 'processor\t: %d\nvendor_id\t: GenuineIntel\nmodel name\t: Sample\n\n' "$id" >>"$root/proc/cpuinfo"
done
node 0 128 16 "10 21" "$(echo {0..15} {32..47})"
node 1 128 16 "21 10" "$(echo {16..31} {48..63})"
describe two-sockets 0-63 0-63 0-1

# Slow and fast Arm cores, whose numbers lscpu gives twice, and one that is offline.
mkdir "$root/proc"
for id in {0..6}; do
	fast=$((id / 4))
	cpu "$id" "$id" 0 "$id" "$(seq 0 6)"
	put "$cpus/cpu$id/cpu_capacity" $((fast ? 1024 : 400))
	printf 'processor\t: %d\nCPU implementer\t: 0x41\nCPU part\t: 0x%x\n\n' "$id" $((fast ? 0xd0b : 0xd05)) >>"$root/proc/cpuinfo"
done
put $cpus/cpu7/online 0
node 0 16 0 10 "$(seq 0 6)"
describe hybrid 0-7 0-6 0
